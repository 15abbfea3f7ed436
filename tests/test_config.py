import marshal
import os
import shutil
import sys
from pathlib import Path

import pytest

from jobreaper import config
from jobreaper.config import cache, syntax
from jobreaper.config.policy import Policy, Rule
from jobreaper.errors import PolicyError
from jobreaper.model import Stage, file_name
from tests.support import REPOSITORY

SHIPPED = (REPOSITORY / "conf/jobreaper.yaml").read_text()
KILL = "{signal: KILL, wait: 1}"


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **drop_ins):
        main = tmp_path / "jobreaper.yaml"
        main.write_bytes(content.encode() if isinstance(content, str) else content)
        (tmp_path / "conf.d").mkdir(exist_ok=True)
        for name, text in drop_ins.items():
            (tmp_path / "conf.d" / name).write_text(text)
        return config.load(str(main))

    former = os.umask(0o022)
    yield write_and_load
    os.umask(former)


@pytest.mark.parametrize(
    "content",
    [
        SHIPPED,
        "",
        "# nothing\n",
        SHIPPED.replace("\n", "\r\n"),
        SHIPPED.encode("utf-8-sig"),
        SHIPPED.encode("utf-16"),
        SHIPPED.replace("mode: enforce", 'Mode: "Enforce"  ').replace("wait: 5s", 'wait: "5"'),
    ],
    ids=["shipped", "empty", "comment", "crlf", "bom", "utf-16", "case and quotes"],
)
def test_the_shipped_policy_equals_the_defaults_however_it_is_saved(load, content):
    assert load(content) == Policy()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("x[[:digit:]]+", "x[0-9]+"),
        ("x[^[:upper:]_[:space:]]", r"x[^A-Z_\s]"),
        (r"x\[[:digit:]]", r"x\[[:digit:]]"),
    ],
)
def test_a_pattern_as_grep_takes_it(load, typed, meant):
    (rule,) = load(f"rules:\n  a: {{command: '{typed}', max_count: 1}}").rules
    assert rule.command == meant


@pytest.mark.parametrize("word", ["TERM", "sigterm", "SIGTERM", "15", '"15"', "-15", "015"])
def test_signals_as_admins_type_them(load, word):
    assert load(f"stages: [{{signal: {word}, wait: 1}}, {KILL}]").stages[0].signal == "TERM"


@pytest.mark.parametrize(
    ("word", "seconds"),
    [
        ("5", 5),
        ("5s", 5),
        ("2m", 120),
        ("2 Min", 120),
        pytest.param("2M", 120, id="no wait can be months"),
        ("0.5", 0.5),
        ("250ms", 0.25),
        ("0:01:30", 90),
    ],
)
def test_durations_as_admins_type_them(load, word, seconds):
    policy = load(f"stages:\n- signal: KILL\n  wait: {word}")
    assert policy.stages == (Stage("KILL", "all", seconds),)


@pytest.mark.parametrize(
    ("word", "seconds"),
    [
        ("3m", 180),
        ("3 MIN", 180),
        ("3Minutes", 180),
        ("500MS", 0.5),
        ("30S", 30),
        ("12H", 12 * 3600),
        ("90D", 90 * 86400),
    ],
)
def test_a_unit_with_one_reading_may_be_in_any_case(load, word, seconds):
    assert load(f"expire_after: {word}").expire_after == seconds


@pytest.mark.parametrize(
    "setting",
    [
        "expire_after: %s",
        "rules: {a: {program: x, max_age: %s}}",
        "reboot: {max_uptime: %s}",
        "reboot: {return_within: %s}",
        "reboot: {healthy_within: %s}",
    ],
)
@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("3M", "could be minutes or months; write 3m for minutes, or 90d for months"),
        ("12 M", "could be minutes or months; write 12m for minutes, or 360d for months"),
        ("1.5M", "could be minutes or months; write 1.5m for minutes, or 45d for months"),
        ("3Ms", "could be milliseconds or months; write 3ms for milliseconds, or 90d for months"),
        ("3mo", "has a unit longer than a day; write 90d"),
        ("3 Months", "has a unit longer than a day; write 90d"),
        ("2w", "has a unit longer than a day; write 14d"),
        ("1Y", "has a unit longer than a day; write 365d"),
    ],
)
def test_what_may_be_months_is_refused_with_what_to_write(load, setting, word, advice):
    with pytest.raises(PolicyError) as error:
        load(setting % word)
    assert str(error.value).endswith(f"{word!r} {advice}")


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_FOLDER", str(tmp_path))
    return tmp_path / file_name("file")


def test_a_parse_that_an_earlier_release_cached_is_not_used(cache_file):
    content = b"expire_after: 3M"
    parser = os.stat(syntax.__file__)
    earlier_key = (content, sys.hexversion, parser.st_ino, parser.st_ctime_ns)
    cache_file.write_bytes(marshal.dumps((earlier_key, {"expire_after": 180.0})))
    with pytest.raises(PolicyError, match="minutes or months"):
        cache.parse(content, "file", remember=True)


@pytest.mark.parametrize("module", ["config/syntax.py", "units.py", "config/policy.py", "model.py"])
def test_the_cache_lapses_when_a_module_of_the_parser_is_replaced(
    cache_file, tmp_path, monkeypatch, module
):
    library = shutil.copytree(Path(cache.__file__).parents[1], tmp_path / "library")
    monkeypatch.setattr(cache, "_LIBRARY", str(library))
    cache.parse(b"mode: observe", "file", remember=True)
    monkeypatch.setattr(syntax, "parse", lambda *_: {"parsed": "anew"})
    assert cache.parse(b"mode: observe", "file", remember=True) == {"mode": "observe"}
    shutil.copy(library / module, library / "new")
    (library / "new").replace(library / module)
    assert cache.parse(b"mode: observe", "file", remember=True) == {"parsed": "anew"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mode: observe\nstagez: []", ":2: unknown key 'stagez'"),
        ("mode: observe\n\nMODE: enforce", ":3: 'mode' is repeated; it is on line 1 too"),
        ("queues:\n  a.q: {}\n  a.q: {}", ":3: 'a.q' is repeated"),
        ("queues:\n  a.q:\n    spool: /x", ":3: unknown key 'spool'"),
        ("queues:\n  a.q@node1: {}", ":2: 'a.q@node1' is not one queue's name"),
        ("queues:\n\ta.q: {}", ":2: YAML allows no tab here"),
        ("mode: watch", ":1: mode: 'watch' is not one of enforce, observe"),
        ("mode:", ":1: expected one value"),
        ("mode:observe", ":1: expected lines of `key: value`"),
        ("spool: spool", ":1: spool: 'spool' is not an absolute path"),
        ("launchers: mpirun", ":1: expected a list"),
        ("launchers: [/bin/mpirun]", ":1: '/bin/mpirun' is not one program's name"),
        ("stages:\n- {signal: TERN, wait: 1}", ":2: signal: 'TERN' is not a signal"),
        ("stages:\n- {signal: 0, wait: 1}", ":2: signal: '0' is not a signal"),
        ("stages:\n- {signal: KILL, wait: -1}", ":2: wait: '-1' is not a duration"),
        ("stages:\n- {signal: KILL, wait: 2h}", ":2: wait: '2h' is longer than the limit"),
        ("stages:\n- {signal: KILL}", ":2: this stage needs wait"),
        ("stages:\n- {signal: TERM, wait: 1}", ":2: stages: the last must be KILL to all"),
        ("expire_after: 30", ":1: expire_after: '30' needs a unit"),
        ("rules: {a: {program: x, max_age: 7}}", ":1: max_age: '7' needs a unit"),
        ("spool_limit: 500", ":1: spool_limit: '500' is less than one record"),
        ("rules:\n  a: {max_age: 1h}", ":2: the rule 'a' needs program or command"),
        ("rules:\n  a: {program: x}", ":2: the rule 'a' needs max_age or max_count"),
        ("rules:\n  a: {program: x, jobs_gone: no}", ":2: the rule 'a' needs max_age or"),
        ("rules:\n  a: {jobs_gone: true}", ":2: the rule 'a' needs program or command"),
        ("rules:\n  a: {user_gone: no, action: reap}", ":2: the rule 'a' needs program or"),
        ("rules:\n  a: {user_gone: yes, in_jobs: yes}", ":2: the rule 'a' cannot have both"),
        ("rules:\n  a:\n    user_gone: 10m", ":3: user_gone: '10m' is not one of true"),
        ("rules:\n  user_gone: true", ":2: user_gone belongs under a rule's name"),
        ("rules:\n  a: {command: '(', max_count: 1}", ":2: command: '(' is not a regular"),
        ("rules:\n  a: {command: 'x|', max_count: 1}", ":2: command: 'x|' would match every"),
        ("mode: observe\n---\nmode: enforce", ":2: expected a single document"),
        (b"mode: observe\n# caf\xe9\n", ":2: not plain UTF-8 text"),
        pytest.param("[" * 1000, ":1: nested too deeply", id="deep"),
        pytest.param("#" * 200_000, ": larger than the limit of 128 KiB", id="large"),
    ],
)
def test_a_mistake_names_its_file_line_and_cause(load, tmp_path, content, message):
    with pytest.raises(PolicyError) as error:
        load(content)
    assert str(error.value).startswith(f"{tmp_path}/jobreaper.yaml{message}")


def test_drop_ins_come_later_in_name_order_and_queues_merge(load):
    drop_ins = {
        "20.yaml": "owner_report: no\nqueues: {a.q: {launchers: [x]}}",
        "10.yaml": "owner_report: yes",
        "30.yaml.example": "nonsense",
    }
    policy = load("queues: {a.q: {mode: observe}}", **drop_ins)
    assert policy.for_queue("a.q")[:4] == ("observe", Policy().stages, ("x",), False)
    assert policy.for_queue("b.q").mode == "enforce"


@pytest.mark.parametrize(
    ("word", "size"), [("500M", 500 << 20), ("1.5 GiB", 3 << 29), ("2gb", 2 << 30)]
)
def test_sizes_as_admins_type_them(load, word, size):
    assert load(f"spool_limit: {word}").spool_limit == size


def test_a_later_file_adds_rules_and_takes_them_back(load):
    rules = "rules: {a: {program: x, max_count: 1}, b: {program: y, max_age: 2h, action: REAP}}"
    policy = load(rules, **{"x.yaml": "rules:\n  a:\n  c: {command: z, max_count: '0'}"})
    assert policy.rules == (
        Rule("b", "y", max_age=7200, action="reap"),
        Rule("c", "", "z", None, 0),
    )


def test_files_and_queues_add_programs_stages_and_take_them_back(load):
    main = f"program_stages: {{a: [{KILL}], b: [{KILL}], a-name-of-20-letters: [{KILL}]}}"
    later = f"program_stages: {{a: }}\nqueues: {{q: {{program_stages: {{b: , c: [{KILL}]}}}}}}"
    policy = load(main, **{"later.yaml": later})
    assert list(dict(policy.program_stages)) == ["b", "a-name-of-20-le"]
    assert list(dict(policy.for_queue("q").program_stages)) == ["a-name-of-20-le", "c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("program_stages:\n a: [{signal: TERM, wait: 1}]", ":2: the stages of a: the last must"),
        (f"program_stages:\n /bin/a: [{KILL}]", ":2: '/bin/a' is not one program's name"),
        ("\nmax_grace: 10", ":2: max_grace: '10' needs a unit"),
        ("max_grace: 2h", ":1: max_grace: '2h' is longer than the limit"),
    ],
)
def test_a_mistake_in_a_grace_names_its_line(load, content, message):
    with pytest.raises(PolicyError, match=message):
        load(content)


def test_a_misnamed_drop_in_is_not_passed_over(load):
    with pytest.raises(PolicyError, match=r"observe\.yml: only \*\.yaml is read"):
        load("", **{"observe.yml": "mode: observe"})


@pytest.mark.skipif(os.geteuid() != 0, reason="only root refuses")
@pytest.mark.parametrize("target", ["jobreaper.yaml", "conf.d/x.yaml", "conf.d", "."])
@pytest.mark.parametrize("weakness", ["group", "others", "owner"])
def test_root_refuses_a_policy_that_others_can_write(load, tmp_path, target, weakness):
    load("", **{"x.yaml": ""})
    path = tmp_path / target
    os.chown(path, 1, 1) if weakness == "owner" else path.chmod(
        0o775 if weakness == "group" else 0o757
    )
    with pytest.raises(PolicyError, match=f"others than root can write to {path} "):
        config.load(str(tmp_path / "jobreaper.yaml"))
