"""Rootless podman, with and without a user manager. The tests build on each other's node."""

import pytest

from tests.guest.node import POLICY

USER_BUS = "export XDG_RUNTIME_DIR=/run/user/$UID"
# Its first process logs each TERM. With `exit` it then saves and leaves.
PROGRAM = """trap 'echo TERM >>$1; sleep 1; echo saved >>$1; $2' TERM
echo ready >$1
while :; do sleep 7200 & wait; done
"""


@pytest.fixture(scope="module", autouse=True)
def _wired(guest):
    guest.write(POLICY, "stages: [{signal: TERM, wait: 30}, {signal: KILL, wait: 30}]\n")
    guest.write("/home/ana/busybox/program", PROGRAM)
    guest.wire()


def podman_run(space, name, on_term="exit"):
    """Under a subordinate uid. The name can be used again only once `--rm` has had its effect."""
    options = f"-d --rm --name {name} --user 5 --network none -v {space}:/tmp"
    return f"podman run {options} --rootfs /home/ana/busybox sh /program /tmp/{name} {on_term}"


def start(guest, space, script):
    job = guest.submit(f"set -e; cd {space}; {script}; mkfifo go; read -r _ <go")
    guest.until(f"test -p {space}/go || ! squeue -h -j {job} | grep .")
    assert guest.call(f"test -p {space}/go").returncode == 0, guest.run(f"cat ~ana/*-{job}.out")
    guest.until(f"grep -r ready {space}")
    return job


def end(guest, space, job):
    guest.run(f"echo >{space}/go", "ana")
    assert guest.finish(job) == "COMPLETED"
    return guest.closed_record(job)


def shells(guest):
    """By the container's name, as `ps` has it: the row of its first process."""
    return {e["container"]["name"]: e for e in guest.json("jobreaper ps") if is_shell(e)}


def is_shell(process):
    return process["command"].startswith("sh /program")


def assert_ended(record, signal):
    (shell,) = filter(is_shell, record["leftovers"])
    assert (shell["uid"], shell["fate"], shell["signal"]) == (100004, "ended", signal)
    (conmon,) = (each for each in record["leftovers"] if each["pid"] == shell["ppid"])
    assert (conmon["name"], conmon["fate"], conmon["signal"]) == ("conmon", "ended", "")


def test_with_no_user_manager_it_is_warned_before_slurms_kill(guest):
    first, second, third = (guest.workspace() for _ in range(3))
    job = start(guest, first, podman_run(first, "work", on_term="true"))
    other = start(guest, second, podman_run(second, "other"))
    assert {name: row["job"] for name, row in shells(guest).items()} == {
        "work": job,
        "other": other,
    }

    assert_ended(end(guest, first, job), "KILL")
    assert guest.heard(f"{first}/work") == ["TERM", "saved"]
    assert (list(shells(guest)), guest.heard(f"{second}/other")) == (["other"], [])
    assert_ended(end(guest, second, other), "TERM")

    assert_ended(end(guest, third, start(guest, third, podman_run(third, "work"))), "TERM")
    assert guest.call("pgrep -U ana,100004").stdout == ""


@pytest.fixture(scope="module")
def login(guest):
    """The folder of her own login, which keeps her user manager running."""
    guest.run("podman system reset --force", "ana")  # it had no /run/user to keep its state in
    guest.run("ssh ana@node1 listener bystander --detach")
    yield guest.workspace()
    assert (guest.is_alive("/home/ana/bystander"), guest.heard("/home/ana/bystander")) == (True, [])


def test_with_a_user_manager_it_ends_and_those_of_her_other_job_and_login_stay(guest, login):
    """Case C5. The first job starts the pause process."""
    first, second, third = (guest.workspace() for _ in range(3))
    job = start(guest, first, f"{USER_BUS}; {podman_run(first, 'work', on_term='true')}")
    other = start(guest, second, f"{USER_BUS}; {podman_run(second, 'other')}")
    guest.run(f"ssh ana@node1 {podman_run(login, 'hers')}")
    guest.until(f"test -s {login}/hers")
    rows = shells(guest)
    assert {name: row["job"] for name, row in rows.items()} == {
        "work": job,
        "other": other,
        "hers": None,
    }
    assert f"libpod-{rows['work']['container']['id']}" in guest.run(
        f"cat /proc/{rows['work']['pid']}/cgroup"
    )

    record = end(guest, first, job)
    assert_ended(record, "KILL")
    assert guest.heard(f"{first}/work") == ["TERM", "saved"]
    spared = {e["name"]: e["reason"] for e in record["leftovers"] if e["fate"] == "spared"}
    assert spared["podman pause"] == f"handed to job {other}"
    guest.run("jobreaper sweep && jobreaper ps --check")
    assert (set(shells(guest)), guest.heard(f"{second}/other")) == ({"other", "hers"}, [])

    assert_ended(end(guest, second, other), "TERM")
    assert guest.call("pgrep -x 'podman pause'").stdout == ""
    job = start(guest, third, f"{USER_BUS}; {podman_run(third, 'work')}")
    assert_ended(end(guest, third, job), "TERM")
    assert guest.run("ssh ana@node1 podman ps --all --format {{.Names}}") == "hers"
    assert (list(shells(guest)), guest.heard(f"{login}/hers")) == (["hers"], [])


def test_one_that_the_job_starts_over_ssh_ends_too(guest, login):
    space = guest.workspace()
    job = start(guest, space, f"ssh node1 {podman_run(space, 'remote')}")
    assert shells(guest)["remote"]["job"] == job
    assert_ended(end(guest, space, job), "TERM")
    assert guest.heard(f"{space}/remote") == ["TERM", "saved"]
    assert (list(shells(guest)), guest.heard(f"{login}/hers")) == (["hers"], [])
