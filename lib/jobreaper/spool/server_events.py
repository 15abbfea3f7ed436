"""What a record says of a server that one job started, and that other jobs of its owner's use."""

from __future__ import annotations

from collections.abc import Sequence

from jobreaper.light_typing import TYPE_CHECKING
from jobreaper.model import Event

if TYPE_CHECKING:
    from jobreaper.spool.record import Record

KIND = "server"
HANDED = "handed"
ENDED = "ended"
LOST = "lost"  # the scheduler kills it with the job that started it
NEIGHBOUR_KILLED = "other_job_killed"  # a kind of event: whether it ran a server was not seen

MOST_JOBS = 100
_MOST_NAMED = 3
_MOST_TOLD = 5
ADVICE = (
    "Give each job a server of its own, as with `tmux -L $JOB` or `ssh -o ControlPath=none`:"
    " the scheduler ends a server with the job that started it."
)


def name_jobs(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    return f"job{'s' * (len(labels) > 1)} {', '.join(labels[:_MOST_NAMED])}{more}"


def sentence(event: Event) -> str:
    server = f"job {event['of']}'s {event['name']} (pid {event['pid']})"
    jobs = name_jobs(event["to"])
    if event["action"] == HANDED:
        return f"{server} is handed to {jobs}"
    if event["action"] == ENDED:
        return f"{server} has ended after {jobs}"
    use = "was connected to it" if event["connected"] else "may have used it"
    return f"{server} cannot be handed on, as the scheduler kills it with its job; {jobs} {use}"


def losses(record: Record) -> list[str]:
    """For `why`: the servers of other jobs that this one may have lost."""
    label = record.job["label"]
    return [
        f"Her {sentence(each)}.{' That is her word.' * bool(each.get('owners_word'))}"
        for each in record.of_kind(KIND)
        if each["action"] == LOST and each["of"] != label
    ][-_MOST_TOLD:]


def possible_losses(record: Record) -> list[str]:
    labels = [each["job"] for each in reversed(record.of_kind(NEIGHBOUR_KILLED))]
    told = (
        f"The scheduler killed processes of her {name_jobs(labels)} here, before a hook could"
        " look. If this job used a server from there, such as tmux or an ssh master, it lost it."
    )
    return [told] if labels else []
