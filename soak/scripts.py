"""The script of each job. The folder in which a process has its log says what must become of it."""

from soak import plan
from tests.lab.wrong_signals import AS_ROOT

KEPT = "kept"  # gets no signal, and outlives the job
ATTACHED = "attached"  # gets no signal of ours; the scheduler ends it with the job
DOOMED = "doomed"  # gets no signal while the job runs, and must then go

IMAGE = "/var/tmp/image"  # for squashfuse
RULE_PROGRAM = "helper"  # which a rule of the policy reaps, in running jobs too
SPARED_PROGRAM, SPARED_USER = "lmgrd", "ana"
BRIEFLY_SPARED_PROGRAM = "brief"

_LAST_WORDS = {plan.EXITS: "exit 0", plan.FAILS: "exit 3", plan.CRASHES: "kill -USR1 $$"}
_WAITS_FOR_GO = (
    *(plan.COPIED, plan.DRIVER, plan.TMUX, plan.SSH_MASTER),
    *(plan.RESTARTS, plan.OUTLIVES_WIRING),
)
_PRELUDE = """PATH=$PATH:/usr/local/bin
await() { for _ in $(seq 300); do [ -s $1 ] && return; sleep 0.1; done; }"""


def ssh(node, options=""):
    return f"ssh -n -o ConnectTimeout=3 {options} {node}"


def is_reaped(job):
    """Whether what this planned job leaves must go."""
    return job.queue == plan.UPKEEP or (job.queue == plan.ENFORCED and job.user != "root")


def listener(log, options=""):
    return f"/usr/local/bin/listener {log} --senders --save 0 {options}"


class Script:
    def __init__(self, job, site):
        self._job, self._plan, self._space, self._site = job, job.plan, job.space, site
        self._fate = DOOMED if is_reaped(job.plan) else KEPT
        is_beyond_rules = job.plan.queue in (plan.OBSERVED, plan.UNWIRED) and not job.leader
        self._title = f"--name {RULE_PROGRAM}" if is_beyond_rules else ""

    def text(self):
        space = self._space
        lines = [_PRELUDE, f"echo $(hostname) $$ >>{space}/starts"]
        lines += map(self._leave, self._plan.litter)
        lines += self._follow(self._job.leader) if self._job.leader else self._extra()
        if self._plan.extra in _WAITS_FOR_GO:
            lines.append(f": >{space}/waiting; until [ -e {space}/go ]; do sleep 0.2; done")
        if self._plan.ending == plan.STAYS or not is_reaped(self._plan):
            log = self._log(DOOMED if self._plan.queue == plan.ENFORCED else ATTACHED, "main")
            if self._plan.user != "root":
                lines.append(f"{listener(log, self._title)} & await {log}")
        lines += [f"sleep {self._plan.seconds}", f": >{space}/ready"]
        return "\n".join([*lines, _LAST_WORDS.get(self._plan.ending, "exec sleep 86400")])

    def _log(self, fate, name, node=None):
        """A rerun gets names of its own, or it would hide what the first run left."""
        return f"{self._space}/{fate}/{name}.{node or self._plan.nodes[0]}.$$"

    def _leave(self, litter):
        launch, node, kinds = litter
        node = self._plan.nodes[0] if launch == plan.LOCAL else node
        prefix = {plan.LOCAL: "", plan.SSH: ssh(node), plan.TASK: self._site.as_task(node)}[launch]
        if kinds and is_reaped(self._plan):
            command = f"/usr/local/bin/strays leave {self._log(DOOMED, launch, node)} "
            command += " ".join(kinds)
        else:
            command = listener(self._log(self._fate, launch, node), f"--detach {self._title}")
        return f"{prefix} {command} </dev/null"

    def _extra(self):
        space, node = self._space, self._plan.nodes[-1]
        if self._plan.extra == plan.SPARED:
            fate = KEPT if self._plan.user == SPARED_USER else DOOMED
            return [
                listener(self._log(each, name), f"--detach --name {name}")
                for each, name in ((fate, SPARED_PROGRAM), (DOOMED, BRIEFLY_SPARED_PROGRAM))
            ]
        if self._plan.extra == plan.MOUNT:
            return self._mount()
        if self._plan.extra == plan.AT:
            log = self._log(KEPT, "at")
            return [f"echo exec {listener(log)} | at -M now && await {log}"]
        if self._plan.extra == plan.RESTARTS:
            scripts = self._site.restart_scripts(space, self._plan.nodes[0], self._plan.choice)
            as_root = "" if self._plan.user == "root" else AS_ROOT["sudo"]
            commands = "".join(f"{as_root} {script}; " for script in scripts)
            return [f"mkdir {space}/once && {{ {commands}}}"]
        return {
            plan.COPIED: [f"export -p >{space}/variables"],
            plan.TMUX: [f"tmux -S {space}/server new -d 'exec sleep 86400'"],
            plan.SSH_MASTER: [f"{ssh(node, f'-fNM -S {space}/server')} >/dev/null 2>&1"],
        }.get(self._plan.extra, [])

    def _mount(self):
        """A server that is deaf to TERM never unmounts by itself."""
        point, log = f"{self._space}/mount.$$", self._log(self._fate, "squashfuse")
        deaf = "--block-signal=TERM" * (self._plan.choice % 2)
        server = f"flock 9; echo ready \\$\\$ >&9; exec env {deaf} squashfuse -f {IMAGE} {point}"
        start = f'setsid -f sh -c "{server}" 9>>{log} </dev/null >/dev/null 2>&1'
        return [f"mkdir {point}; {start}; await {point}/file"]

    def _follow(self, leader):
        server, node = f"-S {leader.space}/server", leader.plan.nodes[-1]
        if leader.plan.extra == plan.DRIVER:
            log = self._log(KEPT, "driver")
            return [f"export {self._site.id_variable}={leader.full_id}", listener(log, "--detach")]
        if leader.plan.extra == plan.TMUX:
            log = self._log(DOOMED, "window")
            return [f'tmux {server} new -d "exec {listener(log)}" \\; wait never & await {log}']
        if leader.plan.extra == plan.SSH_MASTER:
            log = self._log(DOOMED, "session", node)
            return [f"{ssh(node, server)} {listener(log)} & await {log}"]
        return [listener(self._log(DOOMED, plan.LOCAL), "--detach")]
