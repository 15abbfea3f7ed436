"""What `install slurm` makes of a slurm.conf, worked out without changing the node."""

import subprocess

import pytest

from jobreaper.errors import Failure
from jobreaper.schedulers.slurm import conf_source, drop_in, settings
from jobreaper.schedulers.slurm.conf import Conf
from jobreaper.state import environment, install_notes
from jobreaper.wiring import hook_files

HEAD = "ClusterName=lab\n"
CONFIGLESS = "SlurmctldParameters=idle_on_node_suspend,\\\nenable_configless\n"


class Site:
    def __init__(self, folder):
        self.path = folder / "slurm.conf"
        self.scripts = f"{folder}/jobreaper"

    def write(self, text):
        self.path.write_bytes(text.encode())
        return self.conf

    @property
    def conf(self):
        return Conf(str(self.path))

    @property
    def text(self):
        return self.path.read_bytes().decode()

    def places(self):
        source = conf_source.Source(self.conf)
        return {key: settings.place_of(source, self.scripts, key) for key in settings.SCRIPTS}

    def wire(self):
        edits = settings.wiring_edits(self.conf, self.scripts, self.places(), with_comments=True)
        return self._apply(edits)

    def unwire(self):
        return self._apply(settings.unwiring_edits(self.conf, self.scripts))

    def values(self, key):
        return [each.value.replace(self.scripts, "OURS") for each in self.conf.settings(key)]

    def _apply(self, edits):
        texts = settings.edited_texts(self.conf, list(edits))
        for text in texts.values():
            self.write(text)
        return bool(texts)


@pytest.fixture
def site(tmp_path, mocker):
    mocker.patch.object(install_notes, "read", return_value=None)
    mocker.patch.object(environment, "read", return_value={})
    mocker.patch.dict("os.environ", {"SLURM_CONF": str(tmp_path / "slurm.conf")})
    return Site(tmp_path)


@pytest.fixture
def version(mocker):
    return lambda text: mocker.patch("jobreaper.schedulers.commands.run", return_value=text)


@pytest.mark.parametrize(
    ("lines", "hook"),
    [
        ("", ""),
        ("Prolog=/site/p\n", "/site/p"),
        ("\tPROLOG = /site/p\t# why\r\n#Epilog=/no\r\n", "/site/p"),
        ('Prolog="/a b/p\\#1"\n', "/a b/p#1"),
        ("Prolog=\\ # why\n  /site/prolog\n", "/site/prolog"),
        ("Prolog=/site/p.d/*\nTaskEpilog=/site/t\n", "/site/p.d/*"),
    ],
)
def test_wiring_keeps_the_sites_hook_and_unwiring_gives_back_the_file(site, lines, hook):
    site.write(HEAD + lines)
    assert site.wire()
    for key, name in settings.SCRIPTS.items():
        assert site.values(key) == [f"OURS/{name}"]
    assert site.places()["Prolog"] == settings.Place(hook, is_wired=True)
    assert not site.wire()
    site.unwire()
    assert site.text == HEAD + lines


def test_a_file_with_no_last_newline(site):
    site.write(HEAD + "Epilog=/site/e")
    site.wire()
    assert (site.values("Epilog"), site.values("Prolog")) == (
        ["OURS/slurm_epilog"],
        ["OURS/slurm_prolog"],
    )


def test_a_relative_hook_is_taken_from_the_configs_folder(site):
    site.write(HEAD + "Prolog=bin/p\n")
    site.wire()
    assert site.places()["Prolog"].site_hook == str(site.path.parent / "bin/p")


@pytest.mark.parametrize(
    ("slurm", "values", "hook"),
    [
        ("slurm-wlm 24.11.5", ["OURS/slurm_epilog", "/a", "/b"], ""),
        ("slurm 23.11.10", ["/a", "OURS/slurm_epilog"], "/b"),
    ],
)
def test_several_lines_count_from_24_05(site, version, slurm, values, hook):
    version(slurm)
    site.write(before := HEAD + "  Epilog=/a\nEpilog=/b\n")
    site.wire()
    assert (site.values("Epilog"), site.places()["Epilog"].site_hook) == (values, hook)
    assert not site.wire()
    site.unwire()
    assert site.text == before


def test_a_line_that_the_site_adds_after_ours_loses_no_hook(site, version):
    version("slurm 24.05.0")
    site.write(HEAD + "Prolog=/a\n")
    site.wire()
    site.write(site.text + "Prolog=/b\n")
    assert not site.wire()
    site.unwire()
    assert site.values("Prolog") == ["/a", "/b"]


def test_a_hook_that_the_controller_sends_keeps_its_line_or_is_refused(site, version):
    site.write(HEAD + CONFIGLESS + "Prolog=p.sh\n")
    version("slurm 23.11.1")
    with pytest.raises(Failure, match=r"no longer be sent Prolog=p\.sh"):
        site.wire()
    version("slurm 24.05.1")
    site.wire()
    assert site.values("Prolog") == ["OURS/slurm_prolog", "p.sh"]


def test_a_comment_as_admins_type_it(site):
    conf = site.write(HEAD + ' # Jobreaper:  taskprolog = "/a b/t"  # why\r\n')
    assert settings.commented_hook(conf, "TaskProlog") == "/a b/t"
    assert settings.commented_hook(conf, "Prolog") == ""


def test_a_comment_in_an_included_file_is_found(site):
    (included := site.path.with_name("more.conf")).write_text("#jobreaper: Epilog=/e\n")
    assert settings.misplaced_comment(site.write(HEAD + "Include more.conf\n")) == str(included)


def test_a_mistyped_variable_is_an_error(site):
    site.write(HEAD)
    assert conf_source.find_as_asked(str(site.path), image=True).conf.path == str(site.path)
    with pytest.raises(Failure, match=r"SLURM_CONF names .*confx, which is no file"):
        conf_source.find_as_asked(f"{site.path}x", image=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEAD.encode("utf-8-sig"), "byte order mark"),
        (HEAD.encode("utf-16"), "plain text"),
        (b"# a comment\rClusterName=lab\r", "plain text"),
        (b"CgroupPlugin=autodetect\n", "is it a slurm.conf"),
    ],
)
def test_a_file_that_slurm_would_not_take_is_refused(site, content, cause):
    site.path.write_bytes(content)
    with pytest.raises(Failure, match=cause):
        conf_source.find_as_asked(str(site.path), image=True)


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ("prolog.d/*", "prolog.d/zz-jobreaper-prolog"),
        ("prolog.d/*.sh", "prolog.d/zz-jobreaper-prolog.sh"),
        ("prolog.d/[0-9][0-9]-*", "prolog.d/99-jobreaper-prolog"),
        ("hooks/start-*", "hooks/start-zz-jobreaper-prolog"),
        ("run-all.sh", "prolog.d/00-jobreaper-prolog"),
    ],
)
def test_a_drop_in_has_a_name_that_is_run(site, value, path):
    (site.path.parent / "prolog.d").mkdir()
    conf = site.write(f"{HEAD}Prolog={site.path.parent}/{value}\n")
    assert drop_in.path_for(conf, "Prolog") == str(site.path.parent / path)


@pytest.mark.parametrize("line", ["", "Prolog=/site/p?\n"])
def test_a_drop_in_that_nothing_would_run_is_refused(site, line):
    (site.path.parent / "prolog.d").mkdir()
    with pytest.raises(Failure, match="--keep-config"):
        drop_in.path_for(site.write(HEAD + line), "Prolog")


def test_a_hook_that_an_admin_wrote_into_our_script_moves_over(site):
    script = site.path.with_name("slurm_prolog")
    script.write_bytes(hook_files.render("slurm_prolog", SITE_HOOK="/site/a p"))
    site.write(f"{HEAD}{CONFIGLESS}Prolog={script}\n")
    site.wire()
    assert settings.commented_hook(site.conf, "Prolog") == "/site/a p"


def test_a_config_that_was_copied_without_our_folder_may_have_lost_a_hook(site):
    site.write(HEAD + "Epilog=/site/e\n")
    site._apply(settings.wiring_edits(site.conf, site.scripts, site.places(), with_comments=False))
    assert settings.keys_with_lost_hooks(site.conf, site.scripts) == ["Epilog"]
    site.write(site.text + "#jobreaper: Epilog=/site/e\n")
    assert settings.keys_with_lost_hooks(site.conf, site.scripts) == []


def test_a_folder_that_both_hooks_run_takes_no_drop_in(site):
    site.write(f"{HEAD}Prolog=hooks.d/*\nEpilog=hooks.d/*\n")
    with pytest.raises(Failure, match=r"the Epilog would run .*prolog too"):
        drop_in.add(site.conf, image=True)
    site.write(f"{HEAD}Prolog=hooks.d/*.start\nEpilog=hooks.d/*.end\n")
    assert len(drop_in.add(site.conf, image=True)) == 2


@pytest.mark.parametrize("call", ['. "$each"', '"$each"', 'sh "$each"'])
def test_a_sites_script_goes_on_after_our_drop_in(site, call):
    top = site.path.parent
    for kind in ("prolog", "epilog"):
        (top / f"{kind}.d").mkdir()
    # The drop-in prefers a hook beside itself, so no real one runs.
    for name, line in (("slurm_hook", 'echo "$1"'), ("10-site", "echo site")):
        (top / "epilog.d" / name).write_text(f"#!/bin/sh\n{line} >>{top}/calls\n")
        (top / "epilog.d" / name).chmod(0o755)
    (top / "end.sh").write_text(f"for each in {top}/epilog.d/[0-9]*; do {call} || exit; done\n")
    for change in drop_in.add(site.write(f"{HEAD}Prolog=start.sh\nEpilog=end.sh\n"), image=True):
        change.make()
    subprocess.run(["/bin/sh", top / "end.sh"], check=True)
    assert (top / "calls").read_text().split() == ["epilog", "site"]
