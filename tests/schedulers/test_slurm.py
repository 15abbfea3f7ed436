import os

import pytest

from jobreaper.kernel import cgroup, network
from jobreaper.schedulers.slurm import node
from jobreaper.schedulers.slurm.conf import Conf, expand_hostlist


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
    assert expand_hostlist(text) == names.split()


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


def test_a_step_that_ends_while_its_socket_is_probed_is_not_taken_for_killed(tmp_path, mocker):
    (tmp_path / "node1_7.0").touch()
    assert node.steps(str(tmp_path), "7") == [False]
    mocker.patch.object(network, "is_served", lambda path: bool(os.unlink(path)))
    assert node.steps(str(tmp_path), "7") == []


@pytest.mark.parametrize(
    ("parent", "is_found"),
    [
        ("system.slice", True),
        ("hpc.slice", True),
        ("a.slice/a-b.slice", True),
        ("user.slice", False),
    ],
)
def test_a_jobs_cgroup_is_found_in_any_slice_but_the_users(tmp_path, mocker, parent, is_found):
    job = f"/{parent}/n1_slurmstepd.scope/job_7"
    os.makedirs(f"{tmp_path}{job}")
    os.makedirs(tmp_path / "system.slice/slurmd.service")
    mocker.patch.object(cgroup, "_mount", lambda tree: "" if tree else str(tmp_path))
    assert node.cgroup_of("7", 2001) == (job if is_found else "")
    assert node.cgroup_of("8", 2001) == ""
