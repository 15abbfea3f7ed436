"""What Torque alone says of jobs, where nothing is wired."""

from tests.lab import accounting


def test_a_user_and_the_servers_admin_are_told_what_each_can_read(lab, stock_batch, space):
    batch = stock_batch
    jobs = {
        "exit": batch.submit(space, "exit 3", "-N 'a<b;c=d' -A $'x Exit_status=-11\\ny'"),
        "137": batch.submit(space, "exit 137"),
        "task": batch.submit(space, "exit 4", "-t 2").replace("[]", "[2]"),
        "walltime": batch.submit(space, "sleep 99", "-l walltime=2"),
    }
    for job in jobs.values():
        batch.finish(job)
    jobs["qdel"] = batch.submit(space, space.pause(), nodes="node2+node1")
    space.reach("go")
    assert accounting.answers(lab, jobs)["qdel"]["state"] == "running"
    batch.delete(jobs["qdel"])
    batch.finish(jobs["qdel"])
    truths = {"exit": "exit", "137": "exit", "task": "exit", "walltime": "time-limit"}
    truths["qdel"] = "deleted"
    hers, roots = (
        accounting.answers(lab, {**jobs, "none": "999"}, where) for where in ("ana@login", "node1")
    )
    assert accounting.told_causes(hers, truths) == {"walltime"}
    assert accounting.told_causes(roots, truths) == set(truths) - {"137"}
    assert (hers["exit"]["name"], hers["exit"]["exit_status"]) == ("a<b;c=d", 3)
    assert (hers["qdel"]["nodes"], roots["qdel"]["cancelled_by"]) == (["node2", "node1"], "root")
    assert hers[accounting.LATEST_FAILURE]["job"] == jobs["qdel"]
    assert ("not on this host" in hers["none"], roots["none"]) == (True, None)
