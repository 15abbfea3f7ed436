"""What a seed stands for: the jobs, what they leave, how they end, and the faults between."""

import random
import runpy
from itertools import cycle
from typing import NamedTuple

from tests.support import REPOSITORY

NODES = ("node1", "node2")
USERS = ("ana", "ben")
SUDOER = "ana"  # who may become root in her jobs
KINDS = tuple(runpy.run_path(str(REPOSITORY / "tests/lab/strays"))["KINDS"])

ENFORCED, OBSERVED, UNWIRED = "enforced", "observed", "unwired"
TRIAL = "trial"  # enforced, until it is uninstalled under its job
UPKEEP = "upkeep"  # enforced, and for root's jobs too
QUEUES = (ENFORCED, OBSERVED, UNWIRED, TRIAL, UPKEEP)
_QUEUE_WEIGHTS = {ENFORCED: 4, OBSERVED: 1, UNWIRED: 1}

HOOKS_KILLED = "hooks killed"
NODE_RESTART = "node daemon restarted"
RESTART_BY_JOB = "daemons restarted by a job"
SERVER_RESTART = "server restarted"
FULL_SPOOL = "spool full"
READ_ONLY_SPOOL = "spool read-only"
FULL_RUN = "/run full"
CLOCK_STEP = "clock stepped"
BROKEN_POLICY = "policy broken"
CUT_OFF = "node cut off"
UNINSTALL = "queue uninstalled"
FAULTS = (
    *(HOOKS_KILLED, NODE_RESTART, RESTART_BY_JOB, SERVER_RESTART, FULL_SPOOL, READ_ONLY_SPOOL),
    *(FULL_RUN, CLOCK_STEP, BROKEN_POLICY, CUT_OFF, UNINSTALL),
)
OUTAGES = (NODE_RESTART, RESTART_BY_JOB, SERVER_RESTART, CUT_OFF)
UPGRADE = "upgrade"  # once in a run

LOCAL, SSH, TASK = "local", "ssh", "task"

EXITS = "exits"
FAILS = "fails"
CRASHES = "crashes"
DELETED = "deleted"
DELETED_EARLY = "deleted as it starts"
TIME_LIMIT = "time limit"
SUPERVISOR_KILLED = "supervisor killed"
STAYS = "stays"  # a bystander until the next count, after which it is deleted
_WEIGHTS = {
    EXITS: 6,
    FAILS: 2,
    CRASHES: 1,
    DELETED: 4,
    DELETED_EARLY: 1,
    TIME_LIMIT: 1,
    SUPERVISOR_KILLED: 1,
}
ENDINGS = tuple(_WEIGHTS)

# What a job does besides leaving strays.
SPARED = "spared programs"
MOUNT = "a FUSE mount"
AT = "its variables go to at"
COPIED = "its variables go to a login"
DRIVER = "its id goes to another job"
TMUX = "shares tmux"
SSH_MASTER = "shares an ssh master"
EXTRAS = (SPARED, MOUNT, AT, COPIED, DRIVER, TMUX, SSH_MASTER)
RESTARTS = "restarts daemons"
OUTLIVES_WIRING = "ends unseen, after uninstall"

_ROUND = 200  # jobs between two counts
_MOST_BEFORE_UPGRADE = 16


class Litter(NamedTuple):
    launch: str
    node: str
    kinds: tuple


class JobPlan(NamedTuple):
    user: str
    nodes: tuple
    ending: str
    queue: str = ENFORCED
    litter: tuple = ()
    seconds: float = 0.0  # that it works for
    extra: str = ""
    choice: int = 0  # among the variants of its extra


class Act(NamedTuple):
    """One fault, and the jobs and the login that begin with it."""

    fault: str
    node: str
    seconds: float
    seed: int
    jobs: list
    login: tuple  # a user, then the hosts that she goes through


def whole(seed, scheduler, count, endings):
    """The act that the upgrade ends, and then lists of acts. Each list has every fault."""
    dice = random.Random(f"{seed} {scheduler}")
    early = [_job(dice, endings) for _ in range(min(count // 8, _MOST_BEFORE_UPGRADE))]
    extras = cycle(each for extra in EXTRAS for each in (extra, "", ""))
    jobs = [_job(dice, endings, next(extras)) for _ in range(count - len(early))]
    dice.shuffle(jobs)
    upgrade = _act(dice, UPGRADE, [_long_job(dice, ENFORCED), *early])
    return upgrade, [_round(dice, share) for share in _deal(jobs, -(-count // _ROUND))]


def follower(leader):
    """The job that begins while this one waits, and outlasts it. None if it has none."""
    if leader.extra == DRIVER:
        return JobPlan(leader.user, leader.nodes[:1], STAYS, UNWIRED)
    if leader.extra in (TMUX, SSH_MASTER):
        return JobPlan(leader.user, leader.nodes, STAYS)
    return JobPlan("ben", leader.nodes, STAYS) if leader.extra == RESTARTS else None


def _deal(items, hands):
    return [items[hand::hands] for hand in range(hands)]


def _round(dice, jobs):
    restarts = (NODE_RESTART, RESTART_BY_JOB)
    faults = [each for each in (*FAULTS, HOOKS_KILLED) if each not in restarts]
    dice.shuffle(faults)
    # Early, as a new sge_execd takes a minute to see the end of a job that it did not start.
    for fault in restarts:
        faults.insert(dice.randint(1, 3), fault)
    acts = [_act(dice, *each) for each in zip(faults, _deal(jobs, len(faults)))]
    for queue in (ENFORCED, ENFORCED, OBSERVED, UNWIRED):
        dice.choice(acts[:5]).jobs.append(_long_job(dice, queue))
    return acts


def _act(dice, fault, jobs):
    node = NODES[1] if fault == CUT_OFF else dice.choice(NODES)  # the first has the server
    shortest, longest = (1.5, 6.0 if fault == CUT_OFF else 2.5) if len(jobs) > 4 else (1.0, 1.5)
    login = (dice.choice(USERS), *dice.sample(NODES, dice.randint(1, 2)))
    here = JobPlan("root", (node,), EXITS, litter=(Litter(LOCAL, node, ()),))
    if fault == RESTART_BY_JOB:
        queue, choice = dice.choice((ENFORCED, UPKEEP)), dice.getrandbits(8)
        user = dice.choice(("root", "root", SUDOER))
        jobs = [here._replace(user=user, queue=queue, extra=RESTARTS, choice=choice), *jobs]
    if fault == UNINSTALL:
        jobs = [here._replace(user=dice.choice(USERS), queue=TRIAL, extra=OUTLIVES_WIRING), *jobs]
    return Act(fault, node, dice.uniform(shortest, longest), dice.getrandbits(32), jobs, login)


def _long_job(dice, queue):
    node, other = dice.sample(NODES, 2)
    litter = (Litter(LOCAL, node, ()), Litter(SSH, other, ()))
    return JobPlan(dice.choice(USERS), (node,), STAYS, queue, litter)


def _job(dice, endings, extra=""):
    nodes = tuple(dice.sample(NODES, dice.choice((1, 1, 1, 2))))
    places = [(LOCAL, nodes[0], 0.7), (SSH, nodes[-1], 0.15 if len(nodes) == 1 else 0.6)]
    places += [(TASK, node, 0.4) for node in nodes[1:]]
    litter = tuple(
        Litter(launch, node, tuple(dice.sample(KINDS, dice.randint(1, 2))))
        for launch, node, chance in places
        if dice.random() < chance
    )
    if extra:  # which takes its time to set up
        endings = [each for each in endings if each not in (DELETED_EARLY, TIME_LIMIT)]
    (ending,) = dice.choices(endings, [_WEIGHTS[each] for each in endings])
    (queue,) = dice.choices(list(_QUEUE_WEIGHTS), _QUEUE_WEIGHTS.values())
    queue = queue if extra in ("", MOUNT) else ENFORCED
    seconds = round(dice.uniform(0, 1.5), 2)
    user, choice = dice.choice(USERS), dice.getrandbits(8)
    return JobPlan(user, nodes, ending, queue, litter, seconds, extra, choice)
