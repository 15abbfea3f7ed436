"""A start that dies once it has changed the job's config."""

CRASH_LATE = """
def begin(*arguments, whole=begin):
    whole(*arguments)
    os.kill(os.getpid(), 9)
"""


def test_grid_engine_gets_its_group_kill_back(lab, grid, space):
    with lab.sabotaged("node1", "schedulers/sge/start.py", CRASH_LATE):
        grid.finish(grid.submit(space, f"listener {space}/daemon --detach"))
    assert not space.listener("daemon").alive
