"""What systemd starts for a user: in `ps`, and under a rule with `user_gone`."""

from tests.guest.node import POLICY

LISTENER = "/usr/local/bin/listener"
RULE = "rules:\n  gone: {user_gone: true, action: reap}\n"


def test_her_unit_is_named_and_ends_once_she_has_gone_but_not_her_manager(guest):
    """Case C6."""
    guest.wire()
    guest.run("systemctl stop jobreaper-sweep.timer")
    guest.run("loginctl enable-linger ana && systemctl start user@$(id -u ana)")
    space = guest.workspace()
    unit, admins = f"{space}/unit", f"{space}/admins"
    guest.run(f"systemd-run --unit licences --uid ana {LISTENER} {admins}")
    guest.write(POLICY, RULE)
    job = guest.submit(
        f"export XDG_RUNTIME_DIR=/run/user/$UID; cd {space}\n"
        f"systemd-run --user --unit sync {LISTENER} {unit} --save 0; mkfifo go; read -r _ <go"
    )
    guest.until(f"test -p {space}/go -a -s {unit} -a -s {admins}")
    guest.run("jobreaper sweep")
    guest.run(f"echo >{space}/go", "ana")
    assert guest.finish(job) == "COMPLETED"
    assert (guest.is_alive(unit), guest.heard(unit)) == (True, [])

    rows = guest.json("jobreaper ps -u ana")
    manager = f"user@{rows[0]['uid']}.service"
    assert {row["verdict"] for row in rows} == {"service"}
    rules = {row["service"]: row["rule"] for row in rows if row["service"] != "dbus.service"}
    assert rules == {"sync.service": "gone", "licences.service": None, manager: None}

    assert "rule-gone: 1 reaped of ana" in guest.run("jobreaper sweep")
    assert (guest.is_alive(unit), guest.heard(unit)) == (False, ["TERM", "saved"])
    assert (guest.is_alive(admins), guest.heard(admins)) == (True, [])
    assert guest.run(f"systemctl is-active {manager}") == "active"


def test_a_container_that_at_started_ends_and_podman_still_works(guest):
    """On the node of the test above. The container has a subordinate uid, and ignores TERM."""
    guest.write(POLICY, RULE + "stages: [{signal: TERM, wait: 20}, {signal: KILL, wait: 30}]\n")
    podman = "XDG_RUNTIME_DIR=/run/user/$(id -u) podman run --rm --name work --network none"
    podman += " --user 5 --rootfs /home/ana/busybox"
    guest.run("at -M now", "ana", f"{podman} sleep 7200\n")
    guest.until("pgrep -U 100004 -x sleep")
    assert "atd.service" in {row["service"] for row in guest.json("jobreaper ps -u ana")}

    guest.run("jobreaper sweep")
    assert guest.call("pgrep -U 100004 || pgrep -x conmon").stdout == ""
    assert guest.run(f"{podman} sh -c 'echo again'", "ana") == "again"
