"""Open Cluster Scheduler in the guest, where each job gets a scope from systemd."""

import io
import re
import tarfile

from tests.guest.node import LIBRARY
from tests.patching import sed
from tests.support import REPOSITORY

ROOT = "/opt/ocs"
_SETTINGS = f"""export SGE_ROOT={ROOT} SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445
PATH=$PATH:{ROOT}/bin/lx-amd64
"""
_SET_UP = r"""set -e
systemctl stop slurmd slurmctld
printf '%s\n' '127.0.0.1 localhost' '10.0.0.1 node1' >/etc/hosts
ip address replace 10.0.0.1/32 dev lo
ln -s /usr/bin/busybox /usr/bin/strings # for its `arch` script
$SGE_ROOT/ocs-cell $SGE_ROOT /var/spool/ocs none
echo ocs >$SGE_ROOT/default/common/slice_name
for daemon in qmaster execd; do
    systemd-run --unit ocs-$daemon --slice ocs -p Type=forking -p GuessMainPID=no \
        -E SGE_ROOT -E SGE_CELL -E SGE_QMASTER_PORT -E SGE_EXECD_PORT sge_$daemon
    until qconf -sh; do sleep 1; done
done
qconf -as node1
qconf -Ap $SGE_ROOT/util/resources/pe/make
qconf -sq | sed -E 's/^(qname).*/\1 all.q/; s/^(hostlist).*/\1 node1/; s/^(slots).*/\1 4/
    s/^(load_thresholds).*/\1 NONE/; s/^(pe_list).*/\1 make/' >/tmp/queue
qconf -Aq /tmp/queue
sed -i -E 's/^(qname).*/\1 stock.q/' /tmp/queue
qconf -Aq /tmp/queue
qconf -ssconf | sed -E 's/^(schedule_interval).*/\1 0:0:2/' >/tmp/scheduler
qconf -Msconf /tmp/scheduler
"""
# Python is slow there, and these deadlines are not the subject.
_DEADLINES = {
    "schedulers/sge/wrapper.py": "_START_DEADLINE",
    "schedulers/sge/handover.py": "_PATIENCE",
    "schedulers/sge/scope.py": "_PATIENCE",
    "spool/entries.py": "_PATIENCE",
    "spool/answers.py": "_PATIENCE",
}


class OpenCluster:
    """all.q is wired, and stock.q is not. All else is as the scheduler's installer sets it."""

    def __init__(self, guest, prefix):
        self.guest = guest
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for name in ("bin", "lib", "util", "utilbin"):
                archive.add(f"{prefix}/{name}", name)
            archive.add(REPOSITORY / "tests/lab/sge/ocs-cell", "ocs-cell")
        done = guest.call(f"mkdir {ROOT} && tar -xzmC {ROOT}", data=packed.getvalue())
        assert done.returncode == 0, done
        for module, name in _DEADLINES.items():
            guest.run(sed(f"s/^{name} = .*/{name} = 60.0/", f"/{LIBRARY}/jobreaper/{module}"))
        self.run(_SET_UP)
        self.run("jobreaper install sge --queue all.q")
        parent = "'ps -o comm= -p $(ps -o ppid= -p $(cat $SGE_JOB_SPOOL_DIR/pid))'"
        self.until(f"qrsh -now n -pty n -q all.q {parent} | grep shepherd_cmd", "ana")

    def run(self, command, user="root", text=""):
        return self.guest.run(_SETTINGS + command, user, text)

    def until(self, condition, user="root"):
        return self.guest.until(_SETTINGS + condition, user)

    def submit(self, script, options="", queue="all.q"):
        command = f"qsub -terse -j y -q {queue} {options}"
        return self.run(command, "ana", f"#!/bin/bash\n{script}\n").partition(".")[0]

    def finish(self, job):
        """Waits for the job to leave. Returns its accounting, having checked that all is well."""
        self.until(f"qstat -j {job} 2>&1 | grep 'do not exist'")
        text = self.until(f"qacct -j {job} | grep -A999 ^qname")
        assert self.run("qselect -qs E || true") == ""
        return dict(re.findall(r"(?m)^(\w+) +(\S*)", text))

    def scopes_of(self, job):
        return self.run(f"systemctl list-units --all --no-legend 'ocs.{job}[.-]*'")
