"""With no supervisor to go by, a record without its end would run, and stay, for ever."""

from tests.lab.cluster import events

SPOOL = "/var/spool/jobreaper"


def test_sweep_writes_the_end_that_a_read_only_spool_refused(lab, slurm, space):
    job = slurm.start(space, "true")
    with lab.changed("node1", f"mount --bind -o ro {SPOOL} {SPOOL}", f"umount -l {SPOOL}"):
        space.proceed()
        slurm.finish(job)
        lab.call("node1", "jobreaper sweep")
    assert lab.records("node1", job)[0]["state"] == "running"
    assert "would write the events" in lab.run("node1", "jobreaper sweep --dry-run")
    assert lab.run("node1", "jobreaper sweep") == "added to 1 record what the spool had refused"
    (record,) = lab.records("node1", job)
    assert (record["state"], record["exit_status"]) == ("ended", 0)
    assert lab.run("node1", "jobreaper sweep") == ""


def test_a_record_that_could_not_be_begun_gets_its_start_at_the_end(lab, slurm, space):
    with lab.full_spool("node1"):
        job = slurm.start(space, f"listener {space}/log --detach --save 0")
    space.proceed()
    slurm.finish(job)
    record = lab.closed_record("node1", job)
    (start,) = events(record, "start")
    assert (start["nodes"], record["fates"]["ended"]) == (["node1"], 1)
    assert start["time"] < space.outside("go").stat().st_mtime
