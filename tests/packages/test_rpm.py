"""The .rpm's contents, and its scripts under Debian's own `rpm`. No RHEL runs here."""

import re

from tests.lab.cluster import POLICY, bystander
from tests.packages.conftest import output
from tests.packages.hosts import grid_without_jobreaper, settings
from tests.support import REPOSITORY

LIBRARY = "/usr/lib/python3.9/site-packages/jobreaper"


def query(rpm, *options):
    return output("rpm", "--query", "--package", *options, rpm).splitlines()


def test_it_has_the_debs_files_all_roots_and_the_policy_is_never_replaced(rpm, deb):
    fields = "[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags}\n]"
    files = {name: rest for name, *rest in map(str.split, query(rpm, "--queryformat", fields))}
    debs = re.findall(r"(?m)^([-l]\S+) .*? \.(/\S+)", output("dpkg-deb", "--contents", deb))
    assert len(debs) > 200
    for mode, name in debs:
        name = name.replace("python3/dist-packages", "python3.9/site-packages")
        name = name.replace("doc/jobreaper/copyright", "licenses/jobreaper/LICENSE")
        assert files[name][:2] == [mode, "root"]
    assert {rest[2] for name, rest in files.items() if re.match(r"/etc/.*(yaml|rotate)", name)} == {
        "cn"
    }
    assert files["/var/spool/jobreaper"] == ["drwxr-xr-x", "root"]


def test_it_needs_what_rhel_has_and_bundles_the_rest_with_their_licences(rpm):
    needs = {line.split()[0] for line in query(rpm, "--requires") if "python" in line}
    assert needs == {"/usr/bin/python3.9", "python3.9dist(psutil)", "python3.9dist(pyyaml)"}
    pins = re.findall(r"(?m)^(\w+)==(.*)", (REPOSITORY / "packaging/rpm/bundled.txt").read_text())
    assert len(pins) == 2
    for name, version in pins:
        assert f"bundled(python3dist({name.lower()})) = {version}" in query(rpm, "--provides")
        assert f"{LIBRARY}/_bundled/{name.lower()}-{version}.dist-info/licenses" in query(rpm, "-l")


def test_its_scripts_leave_the_wiring_at_an_upgrade_and_undo_it_at_removal(rpm):
    install = "rpm --upgrade --replacepkgs --nodeps dist/*.rpm"
    with grid_without_jobreaper(rpm) as grid, bystander(grid.lab, "ana@node1"):
        lab, stock = grid.lab, settings(grid)
        lab.run("node1", "ln -sf python3 /usr/bin/python3.9")
        lab.write("node1", "/usr/lib/python3/dist-packages/rhel.pth", LIBRARY.rpartition("/")[0])
        lab.run("node1", f"{install} && ls {LIBRARY}/__pycache__")
        assert settings(grid) == stock
        origins = "import jobreaper, structlog, ClusterShell; print(structlog, ClusterShell)"
        assert lab.run("ana@node1", f"python3.9 -Ic '{origins}'").count("/_bundled/") == 2

        lab.run("node1", f"jobreaper install sge && echo 'other_nodes: false' >{POLICY}")
        grid.await_wrapper("node1")
        lab.run("node1", install)
        assert lab.run("node1", f"cat {POLICY}") == "other_nodes: false"
        assert "2 reaped" in lab.run("node1", "jobreaper doctor --trial ana")

        lab.run("node1", "rpm --erase jobreaper")
        assert settings(grid) == stock
        assert lab.call("node1", f"ls -d {LIBRARY}").stdout == ""
        assert lab.run("node1", "ls /usr/libexec/jobreaper") == "installed"  # for running jobs
        lab.run("node1", "test -s /var/spool/jobreaper/index")
