"""What a script leaves in its own session is warned and recorded before the MOM's KILL."""

import pytest

from tests.lab.background import left_behind
from tests.lab.cluster import events, leftover
from tests.lab.torque.batch import on_sister
from tests.support import until


@pytest.fixture(scope="module")
def stock_batch(lab, stock_batch):
    """No poll comes in time, so usage is what the MOM counts at the job's end."""
    stock_batch.configure("node1", "$check_poll_time 600")
    return stock_batch


def test_usage_counts_what_was_left_as_on_stock(lab, stock_batch, space):
    def used(name):
        burn = f"""import time
kept = b"x" * (100 << 20)
while time.process_time() < 3.2: sum(range(10**6))
open("{space}/{name}", "w"); time.sleep(300)"""
        wait = f"until [ -e {space}/{name} ]; do sleep 0.2; done"
        # The MOM counts no child of init, so the worker keeps a parent.
        job = stock_batch.submit(space, f"(python3 -c '{burn}'; true) & {wait}; exit 3")
        assert stock_batch.finish(job) == 3
        status = stock_batch.status(job)
        assert status["resources_used.cput"] >= "00:00:02"
        assert int(status["resources_used.mem"].removesuffix("kb")) >= 100 << 10
        return job

    used("stock")
    lab.run("node1", "jobreaper install torque")
    found = lab.closed_record("node1", used("wired"))["leftovers"]
    assert ("python3", "TERM") in [(each["name"], each["signal"]) for each in found]


def test_the_session_gets_its_grace_and_the_sisters_output_still_arrives(lab, batch, space):
    script = f"""{left_behind(space, "saver")}; {left_behind(space, "deaf", "--own-group")}
        listener {space}/daemon --detach --save 0; {on_sister(space, "echo from the sister")}"""
    job = batch.submit(space, f"{script}; exit 6", "-N both", "node1+node2")
    assert batch.finish(job) == 6
    record = lab.closed_record("node1", job)
    assert (record["how"], record["fates"]["ended"]) == ("exited", 3)
    assert space.listener("saver").heard == space.listener("daemon").heard == ["TERM", "saved"]
    assert leftover(record, space.listener("deaf"))["signal"] == "KILL"
    assert [each["count"] for each in events(record, "signal")] == [2, 1, 1]
    (output,) = until(lambda: list(space.outside().glob("both.o*")))
    assert "from the sister" in output.read_text()


def test_a_job_that_is_deleted_during_the_grace_ends_and_its_record_is_closed(lab, batch, space):
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        job = batch.submit(space, left_behind(space, "deaf", ""), "-l walltime=2:00:00")
        until(lambda: space.listener("deaf").heard)
    batch.delete(job)
    batch.finish(job)
    lab.closed_record("node1", job)
    assert not space.listener("deaf").alive
    until(
        lambda: (
            lab.run("node1", "ls /run/jobreaper/jobs /run/jobreaper/torque | grep -c _; :") == "0"
        )
    )


def test_a_grace_does_not_take_a_finished_job_past_its_walltime(lab, batch, space):
    with lab.policy("node1", "stages: [{signal: TERM, wait: 1h}, {signal: KILL, wait: 5}]"):
        job = batch.submit(space, f"{left_behind(space, 'deaf', '')}; exit 7", "-l walltime=30")
        assert batch.finish(job) == 7
    faults = events(lab.closed_record("node1", job), "fault")
    assert [fault["limit"] for fault in faults] == ["TimeLimit"]


def test_a_job_with_a_task_is_not_said_to_have_left_nothing(lab, batch, space):
    job = batch.submit(space, on_sister(space, "sleep 300 >/dev/null 2>&1 &"), nodes="node1+node2")
    assert batch.finish(job) == 0
    for node, words in (("node1", "none left behind"), ("node2", "none seen")):
        lab.closed_record(node, job)
        assert words in lab.run(node, f"jobreaper show {job}")


def test_observe_mode_records_it_and_gives_no_grace(lab, batch, space):
    with lab.policy("node1", "mode: observe"):
        job = batch.submit(space, left_behind(space, "saver", "--save 60"))
        assert batch.finish(job) == 0
    record, saver = lab.closed_record("node1", job), space.listener("saver")
    assert (saver.alive, leftover(record, saver)["fate"]) == (False, "observed")
    assert {each["sent"] for each in events(record, "signal")} == {False}
