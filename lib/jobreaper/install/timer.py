"""What runs `sweep`. It stays for as long as anything is wired."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.install.periodic import Periodic
from jobreaper.kernel import witness
from jobreaper.schedulers.base import Change, Plan
from jobreaper.state import environment as noted_environment
from jobreaper.state import install_notes
from jobreaper.wiring import plans

SWEEP = Periodic(
    "sweep",
    minutes=2,
    purpose="Finish the batch jobs whose end hook never came",
    cron_file="/etc/cron.d/jobreaper",
    cron_comment="Written by `jobreaper install`. What a sweep does is in jobreaper's log.",
    service_lines=(
        "# A job's owner gets her report from a process that may outlast the sweep.\n"
        "KillMode=process\n"
    ),
)


def install(target: str, environment: Mapping[str, str], *, image: bool) -> Plan:
    """`environment` finds the scheduler's commands, which a timer's own would not."""
    settings = noted_environment.as_text({**noted_environment.read(), **environment})
    changes = plans.write_twice(install_notes.mark_name(target), b"")
    changes += plans.write_twice(noted_environment.NAME, settings.encode())
    return Plan(changes + SWEEP.switch_on(image=image))


def uninstall(target: str, *, image: bool) -> Plan:
    changes = plans.remove_twice(install_notes.mark_name(target))
    if set(install_notes.targets()) - {target}:
        return Plan(changes)
    return Plan(switch_off(image=image) + plans.remove_twice(noted_environment.NAME) + changes)


def switch_off(*, image: bool) -> list[Change]:
    steps = SWEEP.switch_off(image=image)
    if not image and witness.is_on():
        steps.append(Change("remove the signal witness", witness.turn_off))
    return steps
