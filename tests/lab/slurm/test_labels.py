"""Jobs by the names that their users know: an array's tasks, and jobs of `srun`."""

import pytest

from tests.lab import any_host

OFFLINE = "SLURM_CONF=/dev/null"


@pytest.fixture(scope="module")
def array(lab, slurm):
    """Task 1 has ended, and task 2 runs under the array's own number."""
    space = lab.workspace()
    script = f"listener {space}/log-$SLURM_ARRAY_TASK_ID"
    job = slurm.submit(space, script, "-w node1 -J 'a|b c' --array 1-2")
    listeners = [space.listener(f"log-{task}").ready() for task in (1, 2)]
    lab.run("login", f"scancel --signal KILL --batch {job}_1")
    slurm.finish(f"{job}_1")
    yield job, listeners[1]
    assert (listeners[1].alive, listeners[1].heard) == (True, [])
    slurm.cancel(job)


def test_a_task_is_shown_by_its_label_and_name(lab, array):
    job, _ = array
    assert lab.run("login", f"jobreaper why {job}_1 -w node1").startswith(f"Job {job}_1 of ana")
    expected = {(f"{job}_1", "a|b c"), (f"{job}_2", "a|b c")}
    for where, command in (("node1", "list"), ("login", f"show {job} -w node1")):
        shown = lab.json(where, f"jobreaper {command}")
        assert {(each["job"], each["name"]) for each in shown} >= expected


def test_ps_takes_a_task_or_the_array(lab, array):
    job, running = array
    for label in (f"{job}_2", job):
        assert running.pid in [each["pid"] for each in lab.processes("node1", f"-j {label}")]
    assert running.pid not in [each["pid"] for each in lab.processes("node1", f"-j {job}_1")]
    assert lab.call("node1", f"jobreaper ps -j {job}_9").returncode == 1


@pytest.mark.parametrize("command", ["why", "reap --force"])
def test_an_arrays_number_is_not_taken_for_its_last_task(lab, array, command):
    done = lab.call("node1", f"jobreaper {command} {array[0]}")
    assert (done.returncode, f"name one, such as {array[0]}_" in done.stderr) == (2, True)


def test_a_task_is_found_after_slurm_has_forgotten_it(lab, array):
    label = f"{array[0]}_1"
    lab.run("node1", "jobreaper sweep")
    (shown,) = lab.json("node1", f"{OFFLINE} jobreaper show {label}")
    assert (shown["job"], shown["name"], shown["cause"]) == (label, "a|b c", "signal")
    assert f"nothing of job {label}" in lab.run("node1", f"jobreaper reap {label}")


@pytest.mark.parametrize(("command", "status"), [("true", 0), ("sh -c 'exit 3'", 3)])
def test_list_and_why_agree_on_a_job_of_srun(lab, slurm, space, command, status):
    lab.call("ana@login", f"srun -w node1 -J {space} {command}")
    job = lab.run("login", f"squeue -h -t all -n {space} -o %A")
    slurm.finish(job)
    (listed,) = (each for each in lab.json("node1", "jobreaper list") if each["job"] == job)
    for answer in (listed, lab.why("node1", job)):
        assert (answer["cause"], answer["exit_status"]) == ("exit", status)


def test_no_option_of_another_scheduler_is_offered(lab, slurm):
    done = lab.call("node1", "jobreaper why 99999")
    assert done.stderr.startswith("jobreaper: no record of job 99999 (the scheduler gave no answer")
    assert done.stderr.endswith("storage is disabled); ask its first node with -w\n")


def test_any_host_answers_for_a_job_on_two_nodes(lab, slurm, space):
    task = space.script("task", f"listener {space}/$(hostname) --detach --save 0")
    job = slurm.submit(space, f"srun {task}; kill -SEGV $$", "-N 2")
    slurm.finish(job)
    any_host.check_answers(lab, job, "signal", ("node1", "node2"))
    any_host.check_admins_answer(lab, job, "signal", ("node1", "node2"))
    collect, forget = "jobreaper collect -w node[1-2]", "rm /var/lib/jobreaper/archive.sqlite*"
    with lab.changed("login", collect, forget), any_host.wiped(lab, ("node1", "node2")):
        answer = lab.why("login", job)
        assert (answer["source"], list(answer["other_nodes"])) == ("archive", ["node2"])
        assert lab.json("login", "jobreaper list")[0]["job"] == job
