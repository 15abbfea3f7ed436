"""Each parser of ours as a function of bytes, with inputs that it accepts.

A function returns something true if the input was understood. It raises only for a fault of ours:
the errors that a parser's callers expect are caught here.
"""

import math
import os
import re
from contextlib import suppress
from unittest import mock

from jobreaper import units
from jobreaper.config import cache, syntax
from jobreaper.errors import Failure, PolicyError
from jobreaper.globus import manager, state
from jobreaper.kernel import proc
from jobreaper.report import job_report
from jobreaper.schedulers.htcondor import ad, notices
from jobreaper.schedulers.pbs import moms
from jobreaper.schedulers.sge import trace
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.schedulers.slurm.conf import MOST_NODES, Conf, expand_hostlist
from jobreaper.schedulers.torque import hook, mom
from jobreaper.spool import diagnosis, reading, record
from jobreaper.ssh import pam
from jobreaper.state import login_claims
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
        settings = syntax.parse(content, "file")
    except PolicyError as error:
        assert re.match(r"file:\d+: ", str(error))
        return None
    with mock.patch.object(cache, "_FOLDER", str(folder)):
        cache.parse(content, "file", remember=True)
        with mock.patch.object(syntax, "parse", side_effect=AssertionError):
            assert repr(cache.parse(content, "file", remember=True)) == repr(settings)
    return settings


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
    except IsADirectoryError:  # `install` names an include that it cannot read, and stops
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
