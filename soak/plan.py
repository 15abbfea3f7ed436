"""What a seed stands for: the jobs, what they leave, how they end, and the faults between."""

import random
import runpy
from typing import NamedTuple

from tests.support import REPOSITORY

NODES = ("node1", "node2")
USERS = ("ana", "ben")
KINDS = tuple(runpy.run_path(str(REPOSITORY / "tests/lab/strays"))["KINDS"])

HOOKS_KILLED = "hooks killed"
NODE_RESTART = "node daemon restarted"
SERVER_RESTART = "server restarted"
FULL_SPOOL = "spool full"
READ_ONLY_SPOOL = "spool read-only"
CLOCK_STEP = "clock stepped"
BROKEN_POLICY = "policy broken"
CUT_OFF = "node cut off"
FAULTS = (
    *(HOOKS_KILLED, NODE_RESTART, SERVER_RESTART, FULL_SPOOL),
    *(READ_ONLY_SPOOL, CLOCK_STEP, BROKEN_POLICY, CUT_OFF),
)

LOCAL, SSH, TASK = "local", "ssh", "task"

EXITS = "exits"
FAILS = "fails"
CRASHES = "crashes"
DELETED = "deleted"
DELETED_EARLY = "deleted as it starts"
TIME_LIMIT = "time limit"
SUPERVISOR_KILLED = "supervisor killed"
STAYS = "stays"  # a bystander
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

_ROUND = 100  # jobs between two counts


class Litter(NamedTuple):
    launch: str
    node: str
    kinds: tuple


class JobPlan(NamedTuple):
    user: str
    nodes: tuple
    ending: str
    litter: tuple = ()
    seconds: float = 0.0  # that it works for


class Act(NamedTuple):
    """One fault, and the jobs and the login that begin with it."""

    fault: str
    node: str
    seconds: float
    seed: int
    jobs: list
    login: tuple  # a user, then the hosts that she goes through


def rounds(seed, scheduler, count, endings):
    """Lists of acts. Each round has every fault."""
    dice = random.Random(f"{seed} {scheduler}")
    jobs = [_job(dice, endings) for _ in range(count)]
    return [_round(dice, share) for share in _deal(jobs, -(-count // _ROUND))]


def _deal(items, hands):
    return [items[hand::hands] for hand in range(hands)]


def _round(dice, jobs):
    faults = [each for each in (*FAULTS, HOOKS_KILLED) if each != NODE_RESTART]
    dice.shuffle(faults)
    # Early, as a new sge_execd takes a minute to see the end of a job that it did not start.
    faults.insert(dice.randint(1, 3), NODE_RESTART)
    acts = [_act(dice, *each) for each in zip(faults, _deal(jobs, len(faults)))]
    for user in USERS:
        for node in NODES:
            dice.choice(acts[:5]).jobs.insert(0, JobPlan(user, (node,), STAYS))
    return acts


def _act(dice, fault, jobs):
    node = NODES[1] if fault == CUT_OFF else dice.choice(NODES)  # the first has the server
    longest = 6.0 if fault in (CUT_OFF, HOOKS_KILLED) and len(jobs) > 4 else 2.5
    login = (dice.choice(USERS), *dice.sample(NODES, dice.randint(1, 2)))
    return Act(fault, node, dice.uniform(1.5, longest), dice.getrandbits(32), jobs, login)


def _job(dice, endings):
    nodes = tuple(dice.sample(NODES, dice.choice((1, 1, 1, 2))))
    places = [(LOCAL, nodes[0], 0.7), (SSH, nodes[-1], 0.15 if len(nodes) == 1 else 0.6)]
    places += [(TASK, node, 0.4) for node in nodes[1:]]
    litter = tuple(
        Litter(launch, node, tuple(dice.sample(KINDS, dice.randint(1, 2))))
        for launch, node, chance in places
        if dice.random() < chance
    )
    (ending,) = dice.choices(endings, [_WEIGHTS[each] for each in endings])
    return JobPlan(dice.choice(USERS), nodes, ending, litter, round(dice.uniform(0, 1.5), 2))
