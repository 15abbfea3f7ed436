"""A file of its own, as the new execd looks for the ends of older jobs only once a minute."""

from tests.support import until


def test_an_execd_that_starts_during_our_start_fails_no_job(lab, grid, space):
    slow_start = f"""
open("{space}/starting-" + JobFolder(os.getcwd()).path.rpartition("/")[2], "w").close()
while not os.path.exists("{space}/restarted"):
    time.sleep(0.1)
"""
    with lab.sabotaged("node1", "schedulers/sge/wrapper.py", slow_start):
        exits = grid.submit(space, f"listener {space}/daemon --detach --save 0; exit 5")
        deleted = grid.submit(space, f"listener {space}/main --save 0")
        for job in (exits, deleted):
            space.reach(f"starting-{job}.1")
        execd = lab.run("node1", "cat /var/spool/gridengine/execd/node1/execd.pid")
        grid.qconf("-ke node1")
        until(lambda: lab.state_of("node1", execd) == "")
        lab.run("node1", "sge_execd")
        log = "/var/spool/gridengine/execd/node1/messages"
        until(lambda: lab.run("node1", f"cat {log}").count("can't read pid") >= 2)
        space.outside("restarted").touch()
        space.listener("main").ready()
    grid.delete(deleted)
    until(lambda: not grid.states(exits) and not grid.states(deleted), 180)
    assert [grid.finish(job)["exit_status"] for job in (exits, deleted)] == ["5", "143"]
    assert [space.listener(name).heard for name in ("daemon", "main")] == [["TERM", "saved"]] * 2


def test_the_shepherd_to_be_has_its_name_before_it_writes_its_pid(lab, grid, space):
    """A restarted execd fails a job whose `pid` names none of the shepherds that it just listed."""
    slow_start = f"""
def begin(folder, shepherd, *rest, whole=begin):
    while open(f"/proc/{{shepherd}}/comm").read() != "sge_shepherd\\n":
        pass
    open("{space}/named", "w").close()
    return whole(folder, shepherd, *rest)
"""
    with lab.sabotaged("node1", "schedulers/sge/start.py", slow_start):
        grid.finish(grid.submit(space, "true"))
    assert space.outside("named").exists()
