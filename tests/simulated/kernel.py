"""The simulated node's side of the `kernel` package. `stand_ins.py` says what each replaces."""

import os
import signal
from contextlib import contextmanager
from types import SimpleNamespace

from jobreaper.kernel.proc import TICKS_PER_SECOND, read_file
from jobreaper.model import Accounts
from tests.simulated import procfs
from tests.simulated.cluster import ADDRESSES
from tests.simulated.node import LOCAL_USERS


class _Part:
    def __init__(self, node):
        self.node = node

    def _process(self, pid):
        return self.node.processes.living.get(pid)

    def _exactly(self, identity):
        process = self._process(identity.pid)
        return process if process and process.start == identity.start else None


class Proc(_Part):
    def read_file(self, path):
        if path.startswith("/proc/"):
            return procfs.read(self.node, path)
        if path.startswith(top := str(self.node.cgroups)):
            cgroup = os.path.dirname(path).removeprefix(top)
            members = (each for each in self.node.in_cgroup(cgroup) if each.cgroup == cgroup)
            return " ".join(str(each.pid) for each in members).encode()
        return read_file(path)

    def all_pids(self):
        sees_all = self.node.caller.uid == 0
        return [p.pid for p in self.node.processes.living.values() if sees_all or not p.is_hidden]

    def folder_status(self, pid):
        process = self.node.visible(pid)
        born = self.node.clock.booted + process.start / TICKS_PER_SECOND
        return SimpleNamespace(st_uid=process.uid, st_ctime=born)

    def stat_and_file(self, pid):
        line = self.read_file(f"/proc/{pid}/stat")
        return line, SimpleNamespace(st_uid=self._process(pid).uid, st_ino=0)

    def program(self, pid):
        return f"/usr/bin/{process.program}" if (process := self._process(pid)) else ""

    def working_folder(self, pid):
        return self.node.visible(pid).folder

    def apply_tag(self, pid, tag, *, replacing=False):
        is_free = replacing or not self._process(pid).tag
        if is_free:
            self._process(pid).tag = tag
        return is_free

    def has_devices(self, patterns):
        living = self.node.processes.living.values()
        return any(path.startswith("/dev/") for each in living for path in each.open_files)

    def devices(self, processes, patterns):
        held = {each.pid: p.open_files for each in processes if (p := self._process(each.pid))}
        return {pid: [p for p in paths if p.startswith("/dev/")] for pid, paths in held.items()}

    def listening_ports(self):
        return {}


class Memory(_Part):
    def commands(self, processes):
        return {p.id: " ".join(self.arguments(p.pid)) for p in self._readable(processes)}

    def environments(self, processes, variables):
        return {
            each.id: {name: value for name, value in each.environment.items() if name in variables}
            for each in self._readable(processes)
        }

    def arguments(self, pid):
        process = self.node.visible(pid)
        return [process.title or process.program, *process.arguments]

    def _readable(self, processes):
        living = filter(None, map(self._exactly, processes))
        return [each for each in living if not each.is_unreadable and not each.is_hidden]


class Signals(_Part):
    def send(self, permit, *numbers):
        process = self._process(permit.pid) if permit.hidden_below else self._exactly(permit)
        return self._deliver(process, numbers)

    def let_go(self, target):
        return self._deliver(self._exactly(target), [signal.SIGCONT])

    def may_signal(self, pid):
        return self.node.caller.uid in (0, self._process(pid).uid)

    @contextmanager
    def held(self, permit):
        process = self._exactly(permit)
        self.node.processes.change(process, is_held=True)
        yield
        self.node.processes.change(process, is_held=False)

    def _deliver(self, process, numbers):
        if not process or not self.may_signal(process.pid):
            return False
        for number in numbers:
            self.node.processes.signal(process, signal.Signals(number).name.removeprefix("SIG"))
        return True


class Cgroups(_Part):
    def mount(self, tree):
        return str(self.node.cgroups) if self.node.has_cgroups and not tree else None

    def write(self, path, control, value):
        if control == "cgroup.kill":
            self.node.killed_cgroups.append(path)
            for process in self.node.in_cgroup(path):
                self.node.processes.kill(process)
        elif self.node.can_move_to_cgroup:
            self._process(int(value)).cgroup = path
        else:
            raise PermissionError(f"{path}/{control}")

    def remove(self, path):
        if self.node.in_cgroup(path):
            return False
        for folder, _, _ in os.walk(f"{self.node.cgroups}{path}", topdown=False):
            os.rmdir(folder)
        return True


def subordinate_uids(uid):
    return range(uid << 16, (uid + 1) << 16)


class Users(_Part):
    def read(self, owners, scheduler_accounts):
        of_schedulers = (user.uid for user in LOCAL_USERS if user.name in scheduler_accounts)
        return Accounts(
            local=frozenset(user.uid for user in LOCAL_USERS),
            of_schedulers=frozenset(of_schedulers),
            subordinate={uid: (subordinate_uids(uid),) for uid in owners if uid},
        )

    def group_names_of(self, uids):
        return {user.uid: f"{user.name}-lab" for user in LOCAL_USERS if user.uid in uids}

    def names_of(self, uids):
        names = {user.uid: user.name for user in self._everyone()}
        return {uid: names.get(uid, str(uid)) for uid in uids}

    def uids_of(self, names):
        return {user.name: user.uid for user in self._everyone() if user.name in names}

    def among(self, uids, names):
        return {user.uid for user in self._everyone() if user.uid in uids and user.name in names()}

    def become(self, uid):
        return str(self.node.disk.folder(f"/home/{self.names_of([uid])[uid]}"))

    def _everyone(self):
        return [*LOCAL_USERS, *self.node.directory_users]


class Network(_Part):
    def own_addresses(self):
        return (ADDRESSES[self.node.name],)

    def addresses_of(self, nodes):
        return {ADDRESSES[name] for name in nodes}


class Witness(_Part):
    def turn_on(self, child_exits):
        self.node.witness_is_on = self.node.has_tracefs
        return self.node.witness_is_on

    def turn_off(self):
        self.node.witness_is_on = False


class SharedMemory(_Part):
    def of_user(self, uid, since, *, complete=False):
        return [each for each in self.node.shared_memory if each.changed >= int(since)]

    def remove_if_unused(self, shared):
        self.node.shared_memory.remove(shared)
        return True
