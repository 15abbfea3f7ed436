"""ssh from the shell that `salloc` starts."""

from tests.support import until


def test_its_logins_end_with_the_job_where_that_shell_is_a_step(lab, slurm, space):
    typed = f"ssh node2 strays leave {space}/strays; echo $SLURM_JOB_ID >{space}/job"
    shell = space.script("typed", f"{typed}; {space.pause()}")
    with slurm.configure("LaunchParameters=use_interactive_step"), slurm.bystanders():
        terminal = lab.start("ana@login", "script -qc 'salloc -N 2' /dev/null")
        print(f"{shell}; exit", file=terminal.stdin, flush=True)
        space.reach("go")
        until(lambda: space.strays() == "14 of 14")
        space.proceed()
        slurm.finish(space.outside("job").read_text().strip())
        assert space.strays() == "0 of 14"
