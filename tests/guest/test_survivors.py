"""What outlives a job under proctrack/cgroup, on stock and with jobreaper: the README's table."""

from contextlib import contextmanager

import pytest

from tests.guest.node import CONF
from tests.patching import sed

_ADOPT = sed("/^@include common-account/a account required pam_slurm_adopt.so", "/etc/pam.d/sshd")
_NO_PAM_SYSTEMD = sed("/pam_systemd/d", "/etc/pam.d/common-session")
_USER_BUS = "XDG_RUNTIME_DIR=/run/user/$UID"
# How the strays are launched, the change to PAM, and how many survive on stock and with jobreaper.
ROUTES = {
    "script": ("{}", "", 0, 0),
    "ssh": ("ssh node1 {}", "", 14, 0),
    "ssh-adopted-with-pam_systemd": ("ssh node1 {}", _ADOPT, 14, 0),
    "ssh-adopted": ("ssh node1 {}", f"{_ADOPT} && {_NO_PAM_SYSTEMD}", 0, 0),
    "user-scope": (f"{_USER_BUS} systemd-run --user --scope {{}}", "", 14, 0),
    "user-service": (
        f"{_USER_BUS} systemd-run --user -p Type=oneshot -p RemainAfterExit=yes {{}}",
        "",
        14,
        14,
    ),
}
BYSTANDER = "/home/ana/bystander"


@pytest.fixture(scope="module")
def _login(guest):
    """A login of ana's own, which also keeps her user manager running."""
    guest.run(f"echo PrologFlags=Contain >>{CONF} && scontrol reconfigure")
    guest.run(f"ssh ana@node1 listener {BYSTANDER} --detach")


@pytest.fixture(scope="module", params=[False, True], ids=["stock", "jobreaper"])
def is_wired(request, guest, _login):
    if request.param:
        guest.wire()
    return request.param


@contextmanager
def changed_pam(guest, change):
    guest.run(f"cp -a /etc/pam.d /root/pam.d && {change or 'true'}")
    try:
        yield
    finally:
        guest.run("cp -a /root/pam.d /etc && rm -r /root/pam.d")


def survivors(guest, space):
    count, _, started = guest.call(f"strays alive {space}").stdout.split()[:3]
    guest.run(f"touch {space}/stop")
    assert started == "14"
    assert (guest.is_alive(BYSTANDER), guest.heard(BYSTANDER)) == (True, [])
    return int(count)


@pytest.mark.parametrize("route", ROUTES)
def test_at_a_normal_end(guest, is_wired, route):
    launch, pam_change, on_stock, with_jobreaper = ROUTES[route]
    space = guest.workspace()
    with changed_pam(guest, pam_change):
        job = guest.submit(
            f"{launch.format(f'strays leave {space}')}\nstrays alive {space} | grep '^14 of 14'"
        )
        assert guest.finish(job) == "COMPLETED"
    leftovers = guest.closed_record(job)["leftovers"] if is_wired else []
    assert survivors(guest, space) == (with_jobreaper if is_wired else on_stock)
    was_warned = any(each.get("signal") == "TERM" for each in leftovers)
    assert was_warned == (is_wired and route not in ("ssh-adopted", "user-service"))


def test_after_a_killed_slurmstepd(guest, is_wired):
    space = guest.workspace()
    job = guest.submit(f"strays leave {space} && touch {space}/left && sleep infinity")
    guest.until(f"test -e {space}/left")
    stepd = rf"ps -U root -o pid=,args= | awk '$3 ~ /^\[{job}\.batch/ {{print $1}}'"
    guest.run(f"kill -KILL $({stepd}) && scancel {job}")
    guest.finish(job)
    if is_wired:
        guest.closed_record(job)
    assert survivors(guest, space) == (0 if is_wired else 14)
