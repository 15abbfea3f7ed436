"""`doctor` as tests use it."""

import json

# Each is done in mom_priv, under a real MOM and under the stand-in.
TORQUE_FAULTS = [
    ("rm epilogue.parallel", "hook-missing"),
    ("chmod 775 prologue", "hook-owner"),
    ("chown ana epilogue", "hook-owner"),
    ("chmod 644 prologue", "hook-mode"),
    ("sed -i /job_starter/d config", "setting"),
    ("echo '$prologalarm 15' >>config", "time-limit"),
]


def findings(lab, where, options=""):
    done = lab.call(where, f"jobreaper doctor --json {options}")
    found = [each for report in json.loads(done.stdout) for each in report["findings"]]
    assert done.returncode == any(each["is_fault"] for each in found), done
    return found


def faults(lab, where, options=""):
    """The commands that mend them, by check."""
    found = {}
    for each in findings(lab, where, options):
        if each["is_fault"]:
            found.setdefault(each["check"], []).append(each["mend"])
    return found


def make_sound(lab, *nodes):
    """The lab has no cron daemon, so a sweep by hand stands in for its last."""
    for node in nodes:
        lab.call(node, "jobreaper sweep")
        assert faults(lab, node) == {}


def found_and_mended(lab, node, damage, check, *, asked_on=None):
    """Does the damage, and then what `doctor` says, which must change no queue's mode."""
    where, options = (asked_on, f"-w {node}") if asked_on else (node, "")
    before = lab.json(node, "jobreaper doctor")[0]["wired"]
    lab.run(node, damage)
    found = faults(lab, where, options)
    for commands in found.values():
        lab.run(where, "set -e\n" + "\n".join(commands))
    assert list(found) == [check], found
    assert lab.json(node, "jobreaper doctor")[0]["wired"] == before


def trial(lab, where, options=""):
    (found,) = (
        each for each in findings(lab, where, f"--trial ana {options}") if each["check"] == "trial"
    )
    return found
