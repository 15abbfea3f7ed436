"""The rules of docs/contributing.md that a reader cannot see in any one file."""

import ast
import re

from tests.support import REPOSITORY

LIBRARY = REPOSITORY / "lib/jobreaper"
SOURCES = {str(path.relative_to(LIBRARY)): path.read_text() for path in LIBRARY.rglob("*.py")}


def layers():
    page = (REPOSITORY / "docs/contributing.md").read_text()
    rows = page.partition("| In `lib/jobreaper`")[2].partition("\n\n")[0].splitlines()[2:]
    return {
        name: depth
        for depth, row in enumerate(rows)
        for name in re.findall(r"`(.*?)`", row.split("|")[1])
    }


def imported_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jobreaper"):
            package = node.module.replace(".", "/")
            for name in node.names:
                places = (f"{package}/{name.name}", package)
                files = (f"{place}{end}" for place in places for end in (".py", "/__init__.py"))
                yield next(filter(SOURCES.get, (each.partition("/")[2] for each in files)))


def test_imports_point_down_the_table():
    depths = layers()

    def depth(name):
        return depths[max(filter(name.startswith, depths), key=len)]

    upward = {
        (name, target)
        for name, source in SOURCES.items()
        for target in imported_by(source)
        if depth(target) < depth(name)
    }
    assert upward == {("cluster/nodes.py", "cluster/agent.py")}


def test_no_adapter_imports_another():
    adapters = [name for name in SOURCES if re.fullmatch(r"schedulers/\w+/.*", name)]
    crossings = {
        (name, target)
        for name in adapters
        for target in imported_by(SOURCES[name])
        if target in adapters and name.split("/")[1] != target.split("/")[1]
    }
    assert crossings == set()


def test_only_the_kernel_package_signals_or_reads_proc():
    deeds = re.compile(r'os\.kill|send_signal|\.(kill|terminate)\(\)|"/(proc|sys)\b')
    assert {name.partition("/")[0] for name in SOURCES if deeds.search(SOURCES[name])} == {"kernel"}


def test_the_manuals_links_lead_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], page
