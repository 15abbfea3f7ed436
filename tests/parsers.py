"""Each parser of ours as a function of bytes, with inputs that it accepts.

A function returns something true if the input was understood. It raises only for a fault of ours:
the errors that a parser's callers expect are caught here.
"""

import json
import math
import os
import re
from contextlib import suppress
from pathlib import Path
from unittest import mock

from jobreaper import units
from jobreaper.archive import copies
from jobreaper.cluster import node_sets, site
from jobreaper.config import cache, grace, passwords, syntax
from jobreaper.errors import Failure, PolicyError
from jobreaper.globus import manager, state
from jobreaper.kernel import proc
from jobreaper.model import Process
from jobreaper.ps import containers
from jobreaper.report import job_report
from jobreaper.schedulers.htcondor import ad, notices
from jobreaper.schedulers.pbs import moms
from jobreaper.schedulers.sge import trace
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.schedulers.slurm import conf_source, settings, step_reports
from jobreaper.schedulers.slurm.conf import MOST_NODES, Conf, expand_hostlist
from jobreaper.schedulers.torque import hook, mom
from jobreaper.spool import diagnosis, home_copies, observed, reading, record, rows
from jobreaper.ssh import config_files, pam
from jobreaper.state import job_files, last_sweep, login_claims, reboots
from tests.support import REPOSITORY

PARSERS = {}


def accepts(*seeds, among=PARSERS):
    def register(function):
        among[function.__name__] = function, seeds
        return function

    return register


def sample(path):
    return (REPOSITORY / path).read_bytes()


def put(path, content):
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.write_bytes(content)
    return str(path)


@accepts(
    b"mode: observe\nstages:\n- {signal: TERM, to: launchers, wait: 0:00:05}\n"
    b"- {signal: 9, wait: 1.5s}\nqueues: {a.q: {launchers: [mpirun], scratch: /s}}\n",
    b'rules:\n  r: {command: "^a+", max_age: 1h, max_count: 1}\n  gone:\nspool_limit: 2G\n'
    b'expire_after: 1:00:00\nreboot: {command: "x", max_uptime: 10d}\ndevices: ["/dev/a*"]\n',
)
def policy(content, folder):
    try:
        found = syntax.parse(content, "file")
    except PolicyError as error:
        assert re.match(r"file:\d+: ", str(error))
        return None
    with mock.patch.object(cache, "_FOLDER", str(folder)):
        cache.parse(content, "file", remember=True)
        with mock.patch.object(syntax, "parse", side_effect=AssertionError):
            assert repr(cache.parse(content, "file", remember=True)) == repr(found)
    return found


@accepts(b"1.5 min", b"01:02:03", b"1.5 GiB", b"-sigterm")
def amounts(content, folder):
    found = []
    for read in (units.seconds, units.byte_count, units.signal_number):
        with suppress(ValueError):
            found.append(read(os.fsdecode(content)))
    assert all(0 <= each < math.inf for each in found)
    return found


@accepts(b"123.4", b"16[3].server.example")
def label(content, folder):
    found = []
    with suppress(Failure):
        found += reading.split_label(os.fsdecode(content))
    with suppress(ValueError):
        found += moms.split_label(os.fsdecode(content))
    assert not any(re.search(r"[/.\s]", word) for word in filter(None, found))
    return found


@accepts(b"a) S 1 (b")
def name_in_stat(content, folder):
    """The name is all that a user can put there."""
    fields = " ".join(map(str, range(4, 53))).encode()
    process = proc._from_stat(7, b"7 (%s) R %s\n" % (content, fields), proc._NO_EVIDENCE)
    assert (os.fsencode(process.name), process.state) == (content, "R")
    assert process[:5] == (7, 22, 4, 5, 6)
    return process


@accepts(sample("tests/spool/format-1.jsonl"))
def job_record(content, folder):
    with suppress(Failure):
        found = record.parse(content, "file")
        assert all(line.isprintable() for line in job_report.tell(found, everything=True))
        return diagnosis.diagnose(found), job_report.timeline(found), reading.summary(found)
    return None


@accepts(*(sample(f"tests/schedulers/traces/{name}.trace") for name in ("qdel", "normal-end")))
def sge_trace(content, folder):
    with suppress(Failure):
        return trace.explain(content.decode(errors="replace"))
    return None


@accepts(
    b"add_grp_id=7\njob_owner=ana\nja_task_id=2\nprolog=none\nenable_systemd=1\n"
    b"systemd_slice=a-b.slice\nsystemd_scope=a.1.scope\nexit_status=137\nsignal=9\n"
)
def sge_folder(content, folder):
    for name in ("config", "usage", "pe_hostfile", "job_pid"):
        put(folder / "active_jobs/1.2" / name, content)
    found = JobFolder(str(folder / "active_jobs/1.2"))
    end = found.exit_status(), found.fatal_signal(), found.number_in("job_pid")
    with suppress(KeyError, ValueError):  # the job is left to its shepherd
        return found.job(1000, 0, "a"), end
    return None


@accepts(b"16[3].server\0ana\0ana\0name\x001\0a=1\0b=2\0batch\0\0-11")
def torque_arguments(content, folder):
    with suppress(ValueError):
        words = os.fsdecode(content).split("\0")
        return hook.parse_arguments("prologue", words), hook.parse_arguments("epilogue", words)
    return None


@accepts(
    b'<?xml version="1.0"?>\n<job>\n  <jobid>1.a</jobid>\n  <start_time>5</start_time>\n'
    b"  <execution_uid>7</execution_uid>\n    <exec_host>a/0+b/1</exec_host>\n"
    b'    <cookie flags="1">AB</cookie>\n$job_starter /a # b\n'
)
def torque_job_file(content, folder):
    put(folder / "jobs/1.a.JB", content)
    moms.setting(os.fsdecode(content), "job_starter")
    return mom.job_file(str(folder), "1.a").nodes


@accepts(b'ClusterName=a\n PROLOG = "/a b\\#" # c\nInclude %c.conf\nEpilogTimeout=7\n')
def slurm_conf(content, folder):
    put(folder / "a.conf", b"Prolog=/first\n")
    conf = Conf(put(folder / "slurm.conf", content))
    # An include may name any file of this machine.
    with suppress(OSError), mock.patch("os.path.join", lambda a, b: f"{a}/{b.replace('/', '')}"):
        for each in conf.settings("Prolog"):
            written = conf.text(each.path)[each.start : each.end]
            first_line, *continued = written.split("\n")
            if continued:
                assert "\\" in first_line
            else:
                assert written.strip('"').replace("\\#", "#") == each.value
        return conf.hook_timeout("epilog")
    return None


@accepts(b"gpu[09-10,3]-ib[1-2],a1")
def slurm_hostlist(content, folder):
    with suppress(ValueError):
        names = expand_hostlist(os.fsdecode(content))
        assert len(names) <= MOST_NODES
        return names
    return None


@accepts(b"@include a\n-session [a=b c=d] pam_env.so \\\n user_readenv=1 # x\nauth substack a\n")
def pam_stack(content, folder):
    put(folder / "a", b"session required pam_limits.so\n")
    text = os.fsdecode(content.replace(b"/", b""))
    try:
        with mock.patch.object(pam, "_FOLDERS", [str(folder)]):
            place = pam.latest_safe_place(text)
    except OSError:  # `install` names an include that it cannot read, and stops
        return None
    assert place in (None, 0, len(text)) or text[place - 1] == "\n"
    return place


@accepts(
    b"SSH_CONNECTION=10.0.0.1 1 10.0.0.2 22\nSGE_JOB_SPOOL_DIR=/a/active_jobs/1.2\n",
    b"PBS_JOBCOOKIE=AB\nPBS_JOBID=16[3].a\nJOBREAPER_SLURM_JOB=12\nJOBREAPER_CONDOR_JOB=a#1.0#5\n",
)
def claim(content, folder):
    put(folder / f"{os.getuid()}/{proc.boot_id()}_audit-1_5_9", content)
    with mock.patch.object(login_claims, "FOLDER", str(folder)):
        login_claims.read(os.getuid(), known := {})
    (found,) = known.values()
    assert (found.login, found.ticks) == ("audit-1", 5)
    return found.marks


@accepts(b'ClusterId = 1\nProcId = 0\nGlobalJobId = "a#1.0#5"\nRemoteHost = "slot1_1@a"\n')
def condor_ad(content, folder):
    """What the wrapper reads in an ad comes back from its notice."""
    try:
        names = ad.read(put(folder / "ad", content))
    except OSError:
        return None
    assert condor_notice(" ".join(("9 5", *names)).encode() + b"\n", folder).names == names
    return names


@accepts(b"9 5 1.0 a#1.0#5 slot1\n")
def condor_notice(content, folder):
    put(folder / f"{os.getuid()}/{notices.name_for(1)}", content)
    with (
        mock.patch.object(notices, "FOLDER", str(folder)),
        mock.patch("jobreaper.state.user_folders.users", return_value=[os.getuid()]),
    ):
        return next(notices.read_all(), None)


@accepts(b"contact\n 1\n   2\n0\n12.server,13[].server\nrsl\ncache\npbs\n 1\ntag\n\n0\n")
def globus_state(content, folder):
    path = put(folder / "job.1", content)
    with suppress(Failure):
        lines = state._lines(path, os.getuid())
        state._is_anothers(lines, state.Service("pbs", "tag", "host", frozenset()))
        request = state._request(path, lines, "pbs")
        assert all(map(str.isdecimal, request.jobs))
        return request
    return None


@accepts(b"-type pbs\n-state-file-dir '/a b' -globus-job-dir \"/c\"\n")
def globus_conf(content, folder):
    os.chmod(path := put(folder / "conf", content), 0o644)
    with suppress(Failure):
        return manager.service([manager.PROGRAM, "-conf", path], ["/s/ana/a/pbs.tag.lock"], "ana")
    return None


@accepts(b"gpu[09-10,3]-ib[1-9/2],a1!gpu3-ib1 b[1-3]&b[2-4]^c")
def node_set(content, folder):
    with mock.patch.object(site, "_paths", lambda name: []):
        site.use_groups()
    names, problem = node_sets._names_or_problem(os.fsdecode(content).split())
    assert bool(names) != bool(problem) and len(names) <= node_sets.MAX_NODES
    return names


@accepts(
    b"[Main]\nfanout: 3\nconnect_timeout: 1.5\nssh_options: -p '22'\n",
    b"[routes]\nadmin: gw[1-2]\ngw[1-2]: n[1-9]\n",
)
def clustershell_files(content, folder):
    path = put(folder / "conf", content.replace(b"confdir", b""))  # it may name any folder
    with (
        mock.patch.object(site, "_paths", lambda name: [path] * (name != "groups.conf")),
        mock.patch.object(proc, "node_name", lambda: "admin"),
        suppress(Failure),
    ):
        if b"[routes]" in content:
            return site._topology()
        with mock.patch.object(site, "_topology", lambda: None):
            return round(site.read().connect_timeout)
    return None


@accepts(b"AcceptEnv LANG 'LC_*' # c\nInclude a*\nMatch Group x\n  AcceptEnv=A? [B\n")
def sshd_config(content, folder):
    put(folder / "a.conf", b"Include main\nAcceptEnv B\n")
    main = put(folder / "main", content.replace(b"/", b""))
    found = config_files.settings(main, lambda path: os.fsdecode(Path(path).read_bytes()))
    return config_files.blocks_that_refuse(["JOB_ID"], found)


@accepts(b'ClusterName=a\nProlog="/site/a b" Epilog=/site/e # c\nTaskProlog=t\nPrologFlags=X11\n')
def slurm_conf_edits(content, folder):
    """Once wired, the file names all our scripts."""
    path, ours = put(folder / "slurm.conf", content), f"{folder}/jobreaper"
    if re.search(rb"(?i)include", content):  # it may name any file of this machine
        return None
    with suppress(Failure, OSError), mock.patch.object(conf_source, "runs_every_line", bool):
        source = conf_source.Source(Conf(path))
        settings.check_editable(source.conf)
        places = {key: settings.place_of(source, ours, key) for key in settings.SCRIPTS}
        edits = list(settings.wiring_edits(source.conf, ours, places, with_comments=True))
        put(folder / "slurm.conf", os.fsencode(settings.edited_texts(source.conf, edits)[path]))
        wired = Conf(path)
        assert settings.wired_keys(wired, ours) == list(settings.SCRIPTS)
        return settings.edited_texts(wired, list(settings.unwiring_edits(wired, ours)))
    return None


@accepts(*(sample(f"tests/state/ce4048b/{name}.json") for name in ("job", "sweep", "reboots")))
def state_file(content, folder):
    path, found = put(folder / "state", content), []
    with (
        mock.patch.object(job_files, "_JOBS", str(folder)),
        mock.patch.object(last_sweep, "_PATH", path),
        mock.patch.object(reboots, "PATH", path),
    ):
        for load in (lambda: job_files.load("state"), last_sweep.LastSweep.load, reboots.load):
            with suppress(Failure):
                found.append(load())
    return found


def _step_report():
    events = map(json.loads, sample("tests/spool/format-1.jsonl").splitlines())
    told = {e["event"]: e for e in events if e["event"] in ("signal", "leftover", "reaped")}
    return b"begun 5\ndone 5 %s\n" % json.dumps({"step": "0", "events": [*told.values()]}).encode()


@accepts(_step_report())
def step_report(content, folder):
    events = step_reports.parse(content, 10.0, 20.0).events
    assert all(map(record.is_event, events))
    return events


@accepts(sample("tests/spool/format-1.jsonl"))
def record_elsewhere(content, folder):
    """On its way to the archive, and to its owner's home."""
    with suppress(Failure):
        found, copy = record.parse(content, "file"), copies.Copy("file", content)
        assert copies.header_of(copy) and copies.merged(copy, copy) == copy
        assert len(home_copies._within_bound(found)) <= home_copies.MAX_COPY_BYTES
        return rows.of(found), observed.summary(found)
    return None


@accepts(b"5m")
def asked_grace(content, folder):
    job = job_files.from_json(json.loads(sample("tests/state/ce4048b/job.json")))
    longer, _ = grace.granted(job._replace(max_grace=600.0), os.fsdecode(content))
    assert grace.of(job.stages) <= grace.of(longer.stages) <= 600.001
    return longer


@accepts(b"p4ss@word")
def archive_password(content, folder):
    shown = passwords.hidden(f"postgresql://ana:{os.fsdecode(content)}SECRET@db/jobs")
    assert "SECRET" not in shown
    return shown


@accepts(b"conmon\0-c\0" + b"ab" * 32 + b"\0-n\0web", b"Apptainer instance: ana [web]")
def container_monitor(content, folder):
    monitor, text = Process(9, 1, 1, name="conmon"), os.fsdecode(content)
    arguments = {monitor.id: text.split("\0")}
    with mock.patch.object(containers.memory, "all_arguments", lambda processes: arguments):
        return containers.of([monitor], {monitor.id: text})
