from tests.lab import planted_workload


def test_the_reports_totals_equal_those_of_a_planted_workload(lab, grid):
    def submit(space, script, nodes):
        if len(nodes) > 1:
            return grid.submit_parallel(space, script)
        return grid.submit(space, script, queue=f"all.q@{nodes[0]}")

    lab.install_ssh(("node1", "node2"))
    with grid.without_group_kill():  # or Grid Engine itself would end the observed stray
        planted_workload.check(
            lab,
            submit=submit,
            delete=grid.delete,
            on_node2=lambda script: f"ssh node2 {script}",
        )
