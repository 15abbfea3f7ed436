"""`install`, `uninstall`, a site's own hooks, and copying by hand. Each test starts unwired."""

import re

import pytest

from tests.lab.torque.batch import MOM_PRIV, NODES, on_sister
from tests.support import REPOSITORY, until

BOTH = "node1+node2"
HOOKS = ("prologue", "epilogue", "prologue.parallel", "epilogue.parallel")


@pytest.fixture
def batch(lab, stock_batch):
    config = lab.run("node1", f"cat {MOM_PRIV}/config")
    yield stock_batch
    for node in NODES:
        lab.run(node, f"jobreaper uninstall torque; cd {MOM_PRIV}; rm -f prologue* epilogue*")
        lab.write(node, f"{MOM_PRIV}/config", f"{config}\n")
        stock_batch.configure(node, "")


def install(lab, options=""):
    for node in NODES:
        lab.run(node, f"jobreaper install torque {options}")


def listing(lab):
    hooks = "find . -name '*logue*' -printf '%p %M %l %s\\n' -o -name 'jobreaper*' -print"
    return lab.run("node1", f"cd {MOM_PRIV}; {hooks} | sort; cat config")


def site_hooks(lab, space, names, ending="exit 0"):
    script = f'#!/bin/sh\necho "$(hostname) ${{0##*/}} $# $1 $4" >>{space}/calls\n{ending}\n'
    for node in NODES:
        for name in names:
            lab.write(node, f"{MOM_PRIV}/{name}", script, "700")


def calls(space, job):
    lines = space.outside("calls").read_text().splitlines()
    return [line.replace(job, "JOB") for line in lines if f" {job} " in line]


def test_a_sites_hooks_run_on_and_come_back(lab, batch, space):
    site_hooks(lab, space, ["prologue", "prologue.parallel", "site.sh"])
    for node in NODES:
        links = "ln -s site.sh epilogue; ln -s epilogue epilogue.parallel"
        lab.run(node, f"cd {MOM_PRIV}; {links}")
    before = listing(lab)
    stock = batch.submit(space, "true", "-N 'a;b'", BOTH)
    batch.finish(stock)
    assert "would keep the site's prologue" in lab.run(
        "node1", "jobreaper install torque --dry-run"
    )
    assert listing(lab) == before

    install(lab)
    assert lab.run("node1", "jobreaper install torque") == "Nothing to change."
    wired = batch.submit(space, "true", "-N 'a;b'", BOTH)
    batch.finish(wired)
    assert sorted(calls(space, wired)) == sorted(calls(space, stock))
    assert len(calls(space, wired)) == 4
    lab.run("node1", "jobreaper uninstall torque")
    assert listing(lab) == before


def test_a_sites_link_to_a_hook_runs_it_under_the_links_name(lab, batch, space):
    site_hooks(lab, space, ["epilogue"])
    lab.write("node1", f"{space}/calls", "", "666")
    lab.run("node1", f"cd {MOM_PRIV}; chmod 755 epilogue; ln -s epilogue epilogue.user")
    before = listing(lab)
    assert "in place of our hooks: epilogue.user" in lab.run("node1", "jobreaper install torque")
    job = batch.submit(space, "true")
    batch.finish(job)
    assert [line.split()[1] for line in calls(space, job)] == ["epilogue.user", "epilogue"]
    lab.run("node1", "jobreaper uninstall torque")
    assert listing(lab) == before


def test_the_mom_still_delivers_output_after_reading_its_config_again(lab, batch, space):
    for command in ("install", "uninstall"):
        lab.run("node2", f"jobreaper {command} torque")
        job = batch.submit(space, "echo $HOSTNAME", f"-o login:/tmp/{command}", "node2")
        batch.finish(job)
        assert lab.run("login", f"cat /tmp/{command}") == "node2"


def test_a_sites_prologue_can_still_refuse_a_job(lab, batch, space):
    site_hooks(lab, space, ["prologue"], '[ "$4" != refused ]')
    install(lab)
    job = batch.submit(space, f"touch {space}/ran", "-N refused")
    assert (batch.finish(job), space.outside("ran").exists()) == (-2, False)
    assert lab.closed_record("node1", job)["exit_status"] == -2


@pytest.mark.parametrize("kind", ["parallel", "site", "jobreaper", "orig", "../jobreaper-site"])
def test_qsub_t_runs_nothing_that_it_should_not(lab, batch, space, kind):
    site_hooks(lab, space, HOOKS)
    install(lab)
    job = batch.submit(space, f"listener {space}/daemon --detach --save 0", f"-T {kind}", BOTH)
    batch.finish(job)
    assert sorted(line.rsplit(None, 3)[0] for line in calls(space, job)) == [
        "node1 epilogue",
        "node1 prologue",
        "node2 epilogue.parallel",
        "node2 prologue.parallel",
    ]
    assert lab.closed_record("node1", job)["leftovers"][0]["evidence"] == ["cgroup", "tag"]


@pytest.mark.parametrize("login", ["true", "false"])
def test_a_job_keeps_its_login_shell_profile_environment_and_status(lab, batch, space, login):
    lab.write("ana@node1", "/home/ana/.bash_profile", "export FROM_PROFILE=$0\n")
    for node in NODES:
        batch.configure(node, f"$source_login_batch {login}")
    facts = "env | sort; umask; grep -E '^Sig[BI]' /proc/self/status; ls /proc/$$/fd"
    space.outside("bare").write_text(f"({facts}) >{space}/task\n")  # with no first line
    space.outside("bare").chmod(0o755)
    script = space.script("job", f"({facts}) >{space}/shell; pbsdsh -h node2 {space}/bare; exit 9")

    def observe():
        job = batch.submit(space, f"exec {script}", "-N same", BOTH)
        assert batch.finish(job) == 9
        text = "".join(space.outside(name).read_text() for name in ("shell", "task"))
        return re.sub(r"(COOKIE=|^_=).*", r"\1", text.replace(job, "JOB"), flags=re.MULTILINE)

    stock = observe()
    install(lab)
    assert observe().splitlines() == stock.splitlines()
    assert ("FROM_PROFILE=-bash" in stock) == (login == "true")


def test_a_sites_own_starter_runs_on(lab, batch, space):
    starter = space.script("starter", f'echo "$(hostname) $1" >>{space}/started; exec "$@"')
    for node in NODES:
        batch.configure(node, f"$job_starter {starter}  # by the site")
    install(lab)
    assert batch.finish(batch.submit(space, "pbsdsh -h node2 /bin/true", nodes=BOTH)) == 0
    assert space.outside("started").read_text() == "node1 /bin/bash\nnode2 /bin/true\n"


def test_our_starter_is_never_run_privileged(lab, batch):
    lab.run("node1", f"echo '$job_starter_run_privileged true' >>{MOM_PRIV}/config")
    assert "would run it as root" in lab.run("node1", "jobreaper install torque")
    assert "jobreaper" not in lab.run("node1", f"cat {MOM_PRIV}/config")
    lab.run("node1", "jobreaper hooks /tmp/hooks")
    refused = lab.call("node1", "env EUID=2001 /tmp/hooks/job_starter /bin/true")
    assert (refused.returncode, "must not be run privileged" in refused.stderr) == (1, True)


@pytest.mark.parametrize("options", ["--queue other", "--observe"])
def test_a_job_that_is_observed_or_of_another_queue_gets_no_signal(lab, batch, space, options):
    install(lab, options)
    job = batch.submit(space, f"listener {space}/daemon --detach")
    batch.finish(job)
    assert (space.listener("daemon").alive, space.listener("daemon").heard) == (True, [])
    modes = [record["mode"] for record in lab.records("node1", job)]
    assert modes == (["observe"] if options == "--observe" else [])


def test_stock_torque_leaves_eleven_strays(lab, batch, space):
    task = on_sister(space, f"strays leave {space}/sister")
    batch.finish(batch.submit(space, f"strays leave {space}/first; {task}", nodes=BOTH))
    assert space.strays("first") == space.strays("sister") == "11 of 14"


def test_the_hooks_copied_by_hand_as_the_manual_says(lab, batch, space):
    manual = (REPOSITORY / "docs/torque.md").read_text()
    for node in NODES:
        lab.run(node, re.search(r"```sh\n(jobreaper hooks .*?)```", manual, re.DOTALL)[1])
    task = on_sister(space, f"listener {space}/sister --detach --save 0")
    job = batch.submit(space, f"strays leave {space}/strays; {task}", nodes=BOTH)
    batch.finish(job)
    assert space.strays() == "0 of 14"
    assert lab.closed_record("node2", job)["leftovers"][0]["evidence"][0] == "environment"
    assert space.listener("sister").heard == ["TERM", "saved"]


def test_a_job_that_started_before_the_install(lab, batch, space):
    """Case 18: an epilogue alone."""
    job = batch.submit(space, f"listener {space}/daemon --detach --save 0; {space.pause()}")
    space.reach("go")
    daemon = space.listener("daemon")
    until(lambda: int(lab.run("node1", f"ps -o etimes= -p {daemon.pid}")) > 4)
    install(lab)
    space.proceed()
    assert batch.finish(job) == 0
    assert (lab.closed_record("node1", job)["fates"]["observed"], daemon.heard) == (1, [])
    lab.run("node1", f"jobreaper reap {job}")
    assert daemon.heard == ["TERM", "saved"]


@pytest.mark.parametrize("is_wired", [False, True], ids=["stock", "wired"])
def test_a_mom_that_stops_during_a_prologue_runs_the_job_again(lab, batch, space, is_wired):
    mom = batch.mom("node2")
    stop = f"kill {mom} && tail -s 0.1 --pid {mom} -f /dev/null"
    lab.write("node2", f"{MOM_PRIV}/prologue", f"#!/bin/sh\n{stop}\nexit 0\n", "700")
    if is_wired:
        install(lab)
    job = batch.submit(space, "true", nodes="node2+node1")
    until(lambda: lab.state_of("node2", mom) == "")
    batch.start_mom("node2")
    assert batch.finish(job, starts=2) == 0
    assert f"bailing on job {job} code -3" in lab.run("node2", "cat /var/spool/torque/mom_logs/*")
