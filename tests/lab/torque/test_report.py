from tests.lab import planted_workload


def test_the_reports_totals_equal_those_of_a_planted_workload(lab, batch):
    planted_workload.check(
        lab,
        submit=lambda space, script, nodes: batch.submit(space, script, nodes="+".join(nodes)),
        delete=batch.delete,
        on_node2=lambda script: f"pbsdsh -h node2 {script}",
    )
