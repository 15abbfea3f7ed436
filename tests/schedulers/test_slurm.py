import pytest

from jobreaper.schedulers.slurm import hostlist, node
from jobreaper.schedulers.slurm.conf import Conf


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("node1", "node1"),
        ("gpu[09-10,3],a1", "gpu09 gpu10 gpu3 a1"),
        ("r[1-2]n[1-2]-ib,b", "r1n1-ib r1n2-ib r2n1-ib r2n2-ib b"),
    ],
)
def test_a_hostlist_keeps_its_order(text, names):
    assert hostlist.expand(text) == names.split()


def test_slurm_conf_as_admins_write_it(tmp_path):
    (tmp_path / "lab.conf").write_text(
        'prologflags=Alloc\n\tPROLOG = "/a b/c\\#1" # Prolog=/no\r\n'
    )
    (tmp_path / "slurm.conf").write_text(
        "ClusterName=Lab\nProlog=/first\nInclude %c.conf\n#Prolog=/no\nTaskProlog=/task\n"
        "PrologEpilogTimeout=30\nEpilogTimeout=7"
    )
    conf = Conf(str(tmp_path / "slurm.conf"))
    assert (conf.value("Prolog"), conf.value("Epilog")) == ("/a b/c#1", "")
    assert (conf.hook_timeout("prolog"), conf.hook_timeout("epilog")) == (30, 7)


@pytest.mark.parametrize(
    ("path", "job"),
    [
        ("/system.slice/slurmstepd.scope/job_7/step_0/user/task_0", "job_7"),
        ("/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_batch/user", "sEKNKTV3WPV500"),
        ("freezer:/slurm_node1/uid_2001/job_1/step_extern", "job_1"),
        ("/system.slice/slurmstepd.scope/system", ""),
        ("/user.slice/step_1", ""),
    ],
)
def test_a_jobs_cgroup_is_the_one_above_its_step(path, job):
    assert node.cgroup_above([path]).rpartition("/")[2] == job
