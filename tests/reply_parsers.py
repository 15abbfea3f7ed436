"""As `parsers.py`, for the replies and logs of schedulers and the kernel."""

import base64
import json
import os
import re
import time
import zlib
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

from jobreaper.cli import list as list_command
from jobreaper.cli import ps as ps_command
from jobreaper.cluster import replies as node_replies
from jobreaper.collect import pages
from jobreaper.errors import Failure
from jobreaper.kernel import accounts, oom, witness
from jobreaper.model import Job
from jobreaper.ps import listing, monitoring
from jobreaper.schedulers import base, commands, pbs
from jobreaper.schedulers.htcondor import adapter as htcondor
from jobreaper.schedulers.htcondor import logs as condor_logs
from jobreaper.schedulers.openpbs import job_file
from jobreaper.schedulers.openpbs import running_jobs as openpbs_jobs
from jobreaper.schedulers.openpbs import server as openpbs_server
from jobreaper.schedulers.sge import logs as sge_logs
from jobreaper.schedulers.sge import qmaster
from jobreaper.schedulers.sge import server as sge_server
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.schedulers.slurm import adapter as slurm
from jobreaper.schedulers.slurm import arrays
from jobreaper.schedulers.slurm import logs as slurm_logs
from jobreaper.schedulers.slurm import server as slurm_server
from jobreaper.schedulers.torque import logs as torque_logs
from jobreaper.schedulers.torque import mom as torque_mom
from jobreaper.schedulers.torque import running_jobs as torque_jobs
from jobreaper.schedulers.torque import server as torque_server
from jobreaper.spool import reading, record
from jobreaper.spool.summaries import Summaries
from jobreaper.why import accounting as why_accounting
from tests import parsers
from tests.parsers import put
from tests.support import REPOSITORY

PARSERS = {}
accepts = partial(parsers.accepts, among=PARSERS)
_uid_of = cache(accounts.uid_of)  # each look-up forks, and most inputs name the same owner


@contextmanager
def answering(**replies):
    """Each program gives its reply, and any other gives nothing."""
    with (
        mock.patch.object(accounts, "uid_of", _uid_of),
        mock.patch.object(commands, "beside", lambda own, program: program),
        mock.patch.object(
            commands, "run", lambda name, *a, **k: os.fsdecode(replies.get(name, ""))
        ),
        suppress(Failure, OSError),
    ):
        yield


def tracked(details, label="7"):
    return SimpleNamespace(job=Job("any", "7", 2001, "boot", 1, label=label), details=details)


@accepts(
    b"<job_info><queue_info><job_list><JB_job_number>7</JB_job_number><JB_owner>root</JB_owner>"
    b"<JB_name>n</JB_name><queue_name>q@a</queue_name><tasks>2</tasks>"
    b"<JAT_start_time>2026-01-02T03:04:05</JAT_start_time></job_list></queue_info></job_info>",
)
def sge_qstat(content, folder):
    with answering(qstat=content):
        return sge_server.look_up("7.2", "7", "2")


@accepts(
    b"=====\nqname  q\nhostname  a\nowner  root\njobname  n\ntaskid  2\ngranted_pe  p\n"
    b"jobnumber  7\nqsub_time  Fri Jan  2 03:04:05 2026\nstart_time  Fri Jan  2 03:04:06 2026\n"
    b"end_time  Fri Jan  2 03:04:07 2026\n",
)
def sge_qacct(content, folder):
    with answering(qstat="<job_info><queue_info/></job_info>", qacct=content):
        return sge_server.look_up("7.2", "7", "2")


@accepts(
    b'01/02/2026 03:04:05|  main|a|W|job 7.2 exceeds job hard limit "h_vmem" (2 > limit:1)\n',
    b"01/02/2026 03:04:05|  main|a|W|job 7.2 exceeded hard wallclock time - initiate terminate\n",
)
def execd_messages(content, folder):
    put(folder / "messages", content)
    put(folder / "active_jobs/7.2/config", b"job_owner=ana\n")
    return sge_logs.examine(JobFolder(str(folder / "active_jobs/7.2")), 0, "KILL")[2:]


@accepts(
    b"<Data><Job><Job_Id>7.a</Job_Id><Job_Name>n</Job_Name><Job_Owner>root@a</Job_Owner>"
    b"<job_state>R</job_state><queue>q</queue><exec_host>a/0+b/0</exec_host>"
    b"<start_time>1798194828</start_time></Job></Data>",
)
def torque_qstat(content, folder):
    with answering(qstat=content):
        return torque_server.look_up("7", "7", "")


@accepts(
    b"01/02/2026 03:04:05;E;7.a;user=root jobname=n queue=q start=1798194828 exec_host=a/0+b/0\n",
)
def torque_accounting(content, folder):
    put(folder / "server_priv/accounting/20260102", content)
    with answering(), mock.patch.object(torque_mom, "homes", lambda: [folder]):
        return torque_server.look_up("7", "7", "")


@accepts(b"<Data><Node><name>a</name><jobs>0-2/70.a,3/71[2].a</jobs></Node></Data>")
def pbsnodes(content, folder):
    with answering(pbsnodes=content):
        return torque_jobs.listing(1)


@accepts(
    b"01/02/2026 03:04:05;08;   pbs_mom.1;Job;7;kill_task: killing pid 9 task 1 with sig 15\n",
)
def mom_log(content, folder):
    put(folder / "mom_priv/config", b"")
    put(folder / "mom_logs" / time.strftime("%Y%m%d"), content)
    return torque_logs.examine(tracked(pbs.Details(f"{folder}/mom_priv", leader=[9, 1])), 0)[1:]


@accepts(b"JOBID|||||||||\n7|7|0|root|p|RUNNING|2026-01-02T03:04:05|a[1-2]|n|\n")
def squeue_job(content, folder):
    with answering(squeue=content), mock.patch.object(slurm_server, "FIELD_END", "|"):
        return slurm_server.look_up("7", "7", "")


@accepts(b"JOBID\n7|RUNNING|a[1-2]\n")
def squeue_list(content, folder):
    with answering(squeue=content):
        return slurm_server.on_nodes()


@accepts(
    b"[2026-01-02T03:04:05.006] Launching batch job 7 for UID 2001\n"
    b"[2026-01-02T03:04:06.007] [7.batch] error: *** JOB 7 ON a CANCELLED AT 2026 ***\n",
)
def slurmd_log(content, folder):
    details = slurm.Details(str(folder), put(folder / "log", content), 0, None, "")
    with mock.patch.object(slurm_logs, "guarded", lambda work: work()):  # which would hide a fault
        return slurm_logs.ending(tracked(details), slurm_logs.Told(15)).facts[1:]


@accepts(
    b"01/02/26 03:04:05 (pid:5) Starting a VANILLA universe job with ID: 7.0\n"
    b"01/02/26 03:04:05 (pid:5) Create_Process succeeded, pid=9\n"
    b"01/02/26 03:04:06 (pid:5) ShutdownFast all jobs.\n"
    b"01/02/26 03:04:06 (pid:5) Process exited, pid=9, signal=9\n",
)
def starter_log(content, folder):
    notes = SimpleNamespace(starter_log=put(folder / "log", content))
    with mock.patch.object(htcondor, "read_notes", lambda: notes):
        return condor_logs.ending(tracked(htcondor.Details(starter=5, slot=""), "7.0")).top_pid


@accepts(
    b"6,1,5000,-;oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/a,task=n,pid=9,uid=7\n"
    b"3,2,5001,-;Memory cgroup out of memory: Killed process 9 (n) total-vm:1kB\n",
)
def kernel_log(content, folder):
    with mock.patch.object(oom, "_log", lambda: os.fsdecode(content).split("\n")):
        return oom.kills()


@accepts(
    b"            bash-5       [001] d..2.   12.345678: signal_generate: "
    b"sig=15 errno=0 code=0 comm=sleep pid=9 grp=1 res=0\n",
)
def signal_trace(content, folder):
    with mock.patch.object(witness, "_text", lambda: os.fsdecode(content)):
        return witness.read()


def captured(name, pattern):
    """The part of a real daemon's output that tells of one job."""
    text = (REPOSITORY / "tests/schedulers/accounting" / name).read_text()
    return re.search(pattern, text)[0].encode()


def accounted(scheduler, label, uid=2001, **replies):
    """Both questions, as far as the answer that `why` prints."""
    part = base.REGISTERED[scheduler].accounting()
    with answering(**replies), mock.patch.object(slurm_server, "FIELD_END", "|sep|"):
        with suppress(Failure):
            part.latest_failure(uid, 1, 30)
        job = part.find(label, label, "", 30)
        return job and why_accounting.answer(job)
    return None


@accepts(captured("sacct", r"(?m)^6\|.*\n"), captured("squeue", r"(?m)^6\|.*\n"))
def slurm_past_job(content, folder):
    return accounted("slurm", "6", sacct=content)


@accepts(
    captured("sge-accounting", r".*:s\.sh:6:.*\n"), captured("qacct", r"(?s)=+\n[^=]*number +6 .*")
)
def sge_past_job(content, folder):
    put(folder / "act_qmaster", b"node1")
    put(folder / "accounting", content)
    if content.startswith(b"="):
        os.remove(folder / "accounting")
    with mock.patch.object(qmaster, "common_folder", lambda: str(folder)):
        return accounted("sge", "6", qacct=content)


@accepts(
    captured("torque-accounting", r".*;E;4\..*\n"),
    captured("torque-qstat.xml", r"<Job><Job_Id>4\..*?</Job>"),
)
def torque_past_job(content, folder):
    put(folder / "server_priv/accounting/20260102", content)
    with mock.patch.object(torque_mom, "homes", lambda: [folder]):
        return accounted("torque", "4", qstat=content)


@accepts(captured("condor_history.json", r"(?s).*"))
def condor_past_job(content, folder):
    return accounted("htcondor", "4", uid=0, condor_history=content.replace(b"Total", b""))


def asked_about(scheduler, job, moment, **replies):
    """As `sweep` asks for the cause of a recorded end."""
    ended = time.mktime(time.strptime(moment, "%Y-%m-%d %H:%M:%S"))
    end = base.RecordedEnd(job, "", 2001, ended - 4, ended, 143, "unknown", ended)
    with (
        answering(**replies),
        mock.patch.object(slurm_server, "FIELD_END", "|sep|"),
        mock.patch.object(time, "time", lambda: ended),
    ):
        return base.REGISTERED[scheduler].ask_causes([end], 30)
    return None


@accepts(
    captured("sacct", r"(?m)^6\|.*\n"),
    captured("squeue", r"(?m)^6\|.*\n")
    .replace(b"CANCELLED", b"FAILED")
    .replace(b"UNLIMITED", b"1-2:03:04"),
)
def slurm_cause(content, folder):
    with mock.patch.object(slurm, "local_conf", lambda: None):
        return asked_about("slurm", "6", "2026-12-31 03:42:15", squeue=content, sacct=content)


@accepts(
    captured("torque-accounting", r".*;D;7\..*\n"),
    b"<job_state>C</job_state><start_count>2</start_count><start_time>9999999999</start_time>",
)
def torque_cause(content, folder):
    put(folder / "server_priv/accounting/20261231", content)
    with mock.patch.object(torque_mom, "homes", lambda: [folder]):
        return asked_about("torque", "7", "2026-12-31 03:42:28", qstat=content)


@accepts(b"6_1|8\n6_2|6\n")
def slurm_array(content, folder):
    with answering(squeue=content, sacct=content):
        return [reading.split_label(each) for each in arrays.own_ids("6").values()]


@accepts(
    b"Queue: q\n    kill_delay = 3\n",
    b"(2 * 3)",
    b"PartitionName=p State=UP\n",
    b'{"pbs_server": "a", "Queue": {"q": {"queue_type": "Execution", "kill_delay": 3}}}',
)
def scheduler_limits(content, folder):
    found = []
    for scheduler in base.every():
        with answering(qstat=content, qconf=content, scontrol=content, condor_config_val=content):
            found += scheduler.limits().queue_names(30)
        if scheduler.name != "slurm":  # it would read this machine's slurm.conf
            with answering(qstat=content, condor_config_val=content):
                found += scheduler.limits().before_kill("q", 60) or ()
    return found


def reply_to(request, content):
    """As `calls` takes it from a node."""
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        return {"error": "no reply"}
    return node_replies.checked(request, reply) if isinstance(reply, dict) else {"error": ""}


def _replies_with_a_record():
    found = record.parse(content := parsers.sample("tests/spool/format-1.jsonl"), "/a")
    packed = base64.b64encode(zlib.compress(content[:99])).decode()
    page = {"host": "a", "cursor": "", "wiped": False, "left": 0, "needs": 0, "refused": ["b"]}
    replies = (
        {"records": [reading.summary(found)], "complaints": []},
        {**page, "records": [["/a", "ended", packed]]},
    )
    return [json.dumps(each).encode() for each in replies]


_SUMMARIES, _PAGE = _replies_with_a_record()


@accepts(_SUMMARIES)
def list_reply(content, folder):
    if "error" in (reply := reply_to({"verb": "records"}, content)):
        return None
    (kept := Summaries()).add(reply["records"])
    with mock.patch("builtins.print"):
        return list_command._print_table(list_command._agreeing(kept.newest_first()))


@accepts(
    b'{"unknown": 0, "doubts": [], "processes": [{"pid": 9, "ppid": 1, "start": 5, "uid": 7,'
    b' "user": "ana", "job": "7", "verdict": "rogue", "evidence": ["tag"], "remark": "",'
    b' "rule": null, "state": "D", "stuck": true, "waits_on": "nfs", "age": 1.5, "node": "a1",'
    b' "cpu_seconds": 2, "rss_bytes": 4096, "devices": ["/dev/a"], "ports": [80], "name": "n",'
    b' "command": "n -x", "unread": [], "service": null, "spare": "s", "spared_for": 3,'
    b' "container": {"engine": "podman", "id": "ab", "name": null}, "manager": {"lrm": "pbs",'
    b' "jobs": [{"id": "7", "state": "gone"}], "safe_to_end": true, "doubt": "", "hung": false}}]}'
)
def ps_reply(content, folder):
    if "error" in (reply := reply_to({"verb": "processes"}, content)):
        return None
    if found := listing.in_order(reply["processes"]):
        monitoring.check_line(found, "", reply["unknown"], [], with_nodes=True, spared=0)
        return ps_command._table(found, SimpleNamespace(tree=True, nodes=["a"], evidence=True))
    return None


@accepts(_PAGE)
def collect_reply(content, folder):
    reply = reply_to({"verb": "collect"}, content)
    with suppress(Failure):
        return "error" not in reply and pages.checked(reply)
    return None


@accepts(
    b'{"pbs_server": "a", "Server": {"a": {"state_count": "Queued:0 Running:1"}}, "Jobs": {"7.a":'
    b' {"Job_Name": 7, "Job_Owner": "root@a", "job_state": "F", "queue": "q", "substate": 91,'
    b' "exec_host": "a/0*2+b/0", "stime": "Thu Dec 31 03:42:24 2026", "Exit_status": 271,'
    b' "obittime": "Thu Dec 31 03:42:28 2026", "comment": "Job run and terminated by ana@a"}}}'
)
def openpbs_qstat(content, folder):
    with mock.patch.object(type(base.REGISTERED["openpbs"]), "homes", lambda self: []):
        with answering(qstat=content):
            openpbs_server.queued_jobs(30)
        with answering(qstat=content):
            base.REGISTERED["openpbs"].history().look_up("7", "7", "")
        asked_about("openpbs", "7", "2026-12-31 03:42:28", qstat=content)
        return accounted("openpbs", "7", uid=0, qstat=content)


@accepts(
    b'{"pbs_server": "a", "nodes": {"a[0]": {"state": "offline", "comment": "fan", "jobs":'
    b' ["7.a/0", "8[1].a"], "resources_available": {"host": "a", "ncpus": 2}}},'
    b' "Jobs": {"9.a": {"exec_host": "a/0"}}}'
)
def openpbs_pbsnodes(content, folder):
    with answering(pbsnodes=content, qselect=b"9.a", qstat=content):
        return openpbs_jobs.listing(30), openpbs_server.node_states()


@accepts(
    b"12/31/2026 03:42:27;D;7.a;requestor=ana@login\n12/31/2026 03:42:28;E;7.a;user=root"
    b" jobname=n queue=q start=1798688544 exec_host=a/0*2+b/0 end=1798688548 Exit_status=-29\n"
)
def openpbs_accounting(content, folder):
    put(folder / "server_priv/accounting/20261231", content)
    with mock.patch.object(type(base.REGISTERED["openpbs"]), "homes", lambda self: [str(folder)]):
        asked_about("openpbs", "7", "2026-12-31 03:42:28")
        return accounted("openpbs", "7", uid=0)


@accepts(b"\x07\0\0\0\0\0\0\0\x05\0\0\0\x0b\0\x01\0\0\0\0\0cookie\0AB12\0\x07")
def openpbs_job_file(content, folder):
    put(folder / "jobs/7.a.JB", content)
    return job_file.attribute(str(folder), "7.a", "cookie")
