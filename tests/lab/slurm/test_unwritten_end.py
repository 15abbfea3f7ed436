"""With no supervisor to go by, a record without its end would run, and stay, for ever."""

SPOOL = "/var/spool/jobreaper"


def test_sweep_writes_the_end_that_a_read_only_spool_refused(lab, slurm, space):
    job = slurm.start(space, "true")
    with lab.changed("node1", f"mount --bind -o ro {SPOOL} {SPOOL}", f"umount -l {SPOOL}"):
        space.proceed()
        slurm.finish(job)
        lab.call("node1", "jobreaper sweep")
    assert lab.records("node1", job)[0]["state"] == "running"
    assert "would have closed 1 record" in lab.run("node1", "jobreaper sweep --dry-run")
    assert lab.run("node1", "jobreaper sweep") == "closed 1 record whose end the spool had refused"
    (record,) = lab.records("node1", job)
    assert (record["state"], record["exit_status"]) == ("ended", 0)
    assert lab.run("node1", "jobreaper sweep") == ""
