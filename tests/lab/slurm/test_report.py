from tests.lab import planted_workload


def test_the_reports_totals_equal_those_of_a_planted_workload(lab, slurm):
    planted_workload.check(
        lab,
        submit=lambda space, script, nodes: slurm.submit(
            space, script, f"-N {len(nodes)} -w {','.join(nodes)}"
        ),
        delete=slurm.cancel,
        on_node2=lambda script: f"ssh node2 {script}",
    )
