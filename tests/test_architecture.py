"""The rules of docs/contributing.md that a reader cannot see in any one file."""

import ast
import configparser
import graphlib
import re
from functools import cache

from tests.support import REPOSITORY

LIBRARY = REPOSITORY / "lib/jobreaper"
SOURCES = {str(path.relative_to(LIBRARY)): path.read_text() for path in LIBRARY.rglob("*.py")}


def _rows_of_the_table():
    page = (REPOSITORY / "docs/contributing.md").read_text()
    rows = page.partition("| In `lib/jobreaper`")[2].partition("\n\n")[0].splitlines()[2:]
    return [re.findall(r"`(.*?)`", row.split("|")[1]) for row in rows]


def _imports_in(source):
    """As paths with no ending. Those inside functions count."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name.replace(".", "/") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module.replace('.', '/')}/{each.name}" for each in node.names)


def _file_of(path):
    places = (path, path.rpartition("/")[0])
    files = (f"{place}{end}" for place in places for end in (".py", "/__init__.py"))
    return next(name for each in files if (name := each.partition("/")[2]) in SOURCES)


DEPTHS = {part: depth for depth, row in enumerate(_rows_of_the_table()) for part in row}
# Each holds only a name of an earlier release, and lies where that release had it.
STUBS = {name for name, source in SOURCES.items() if "= names_of(__name__)" in source}


@cache
def imported_by(name):
    """But for the package itself, which Python has run before any module of it."""
    paths = (path for path in _imports_in(SOURCES[name]) if path.startswith("jobreaper/"))
    return set(map(_file_of, paths)) - {"__init__.py"}


def part_of(name):
    """The folder or file of the table that holds it."""
    parts = list(filter(("earlier_release.py" if name in STUBS else name).startswith, DEPTHS))
    assert parts, f"the table in docs/contributing.md lacks {name}"
    return max(parts, key=len)


def test_the_table_names_only_what_exists():
    assert set(map(part_of, SOURCES)) == set(DEPTHS)


def test_imports_point_down_the_table():
    upward = {
        (name, target)
        for name in SOURCES
        for target in imported_by(name)
        if DEPTHS[part_of(target)] < DEPTHS[part_of(name)]
    }
    assert upward == set()


def test_the_parts_of_one_row_import_each_other_without_a_cycle():
    graph = graphlib.TopologicalSorter()
    for name in SOURCES:
        graph.add(part_of(name), *set(map(part_of, imported_by(name))) - {part_of(name)})
    graph.prepare()  # raises CycleError


def test_no_module_or_function_is_found_by_a_computed_name():
    assert users_of(r"\b(__import__|import_module)\b") == {"cli/main.py", "earlier_release.py"}
    assert users_of(r"\bhasattr\b") <= {"earlier_release.py"}


def test_setup_cfg_lists_every_package():
    settings = configparser.ConfigParser()
    settings.read(REPOSITORY / "setup.cfg")
    folders = {".".join(("jobreaper", *name.split("/")[:-1])) for name in SOURCES}
    assert set(settings["options"]["packages"].split()) == {*folders, "jobreaper.hooks"}


def test_no_adapter_imports_another():
    """`pbs` is no adapter, but what two of them share."""
    adapters = [name for name in SOURCES if re.fullmatch(r"schedulers/\w+/.*", name)]
    crossings = {
        (name, target)
        for name in adapters
        for target in imported_by(name)
        if target in adapters and target.split("/")[1] not in (name.split("/")[1], "pbs")
    }
    assert crossings == set()


def test_only_the_kernel_package_signals_or_reads_proc():
    calls = re.compile(r'os\.kill|send_signal|\.(kill|terminate)\(\)|"/(proc|sys)\b')
    assert {name.partition("/")[0] for name in SOURCES if calls.search(SOURCES[name])} == {"kernel"}


def users_of(pattern):
    return {name for name, source in SOURCES.items() if re.search(pattern, source)}


def test_only_the_decision_makes_a_permit_and_only_the_stages_use_one():
    assert users_of(r"(?<!class )\bPermit(\(|\._make)|permit\._replace") == {"reaping/decision.py"}
    assert users_of(r"(signals\.send|cgroup\.kill|cgroup\.thaw|libc\.held)[(,]") == {
        "reaping/stages.py"
    }


NARROW_CALLS = {
    "pass_on": {"run/supervisor.py", "schedulers/sge/stock.py"},
    "pass_on_to_group": {"schedulers/sge/stock.py"},
    "send_to_child": {
        "kernel/children.py",
        "schedulers/sge/while_running.py",
        "schedulers/sge/wrapper.py",
    },
    "kill_own_command": {"reboots/on_node.py"},
    "ask_to_reload": {
        "schedulers/slurm/install.py",
        "ssh/install.py",
        "schedulers/torque/install.py",
    },
    "ask_to_count_usage": {"schedulers/pbs/session.py"},
    "stop_to_hold": {"kernel/libc.py"},
    "let_go": {
        "kernel/libc.py",
        "schedulers/sge/while_running.py",
        "schedulers/sge/running_jobs.py",
    },
    "probe": {"kernel/witness.py"},
    "may_signal": {"kernel/scan.py"},
    "exit_like": {"schedulers/sge/while_running.py", "schedulers/pbs/starter.py"},
}


def test_each_signal_without_a_permit_has_its_own_call_and_known_callers():
    offered = re.findall(r"(?m)^def ([a-z]\w*)", SOURCES["kernel/signals.py"])
    callers = {call: users_of(rf"signals\.{call}\b") for call in offered if call != "send"}
    assert callers == NARROW_CALLS
    assert users_of(r"signals\._|kernel\.signals import") == set()
    assert users_of(r"os\.kill|pidfd_send_signal") == {"kernel/signals.py"}


def test_the_manuals_links_lead_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], page
