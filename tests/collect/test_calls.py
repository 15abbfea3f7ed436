"""ClusterShell itself, with a script in place of ssh that does what its node's name says."""

import os
import sys

import pytest

from jobreaper.cluster import calls, site
from jobreaper.errors import UsageError
from jobreaper.kernel import proc

SSH = f"""#!/bin/bash
node=${{@: -2:1}}
case $node in
gateway) PATH={os.path.dirname(sys.executable)}:$PATH exec sh -c "${{@: -1}}" ;;
down*) echo banner >&2; echo "ssh: No route to host" >&2; exit 255 ;;
hung*) exec sleep 600 ;;
endless) exec cat /dev/zero ;;
chatty) exec yes "$(seq -s , 100)" ;;
noisy) head -c 20000000 /dev/zero >&2 ;;
list) echo 'jobreaper replies [1]'; exit ;;
esac
# The request comes as input, or through a gateway as the first part of a pipeline.
command=${{@: -1}}
[[ $command == echo* ]] && request=$(sh -c "${{command%|*}}") || request=$(cat)
echo "jobreaper replies {{\\"request\\": $request, \\"options\\": \\"${{*:1:$#-2}}\\"}}"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / "clush.conf").write_text(f"[Main]\nssh_path: {tmp_path}/ssh\n")
    monkeypatch.setenv("CLUSTERSHELL_CFGDIR", str(tmp_path))
    monkeypatch.setenv("CLUSTERSHELL_GW_LOG_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path


def route(folder, *lines):
    here = proc.node_name().partition(".")[0]
    (folder / "topology.conf").write_text("\n".join(["[routes]", *lines]).replace("HERE", here))


def ask(*nodes, work=60, limit=calls.MAX_REPLY_BYTES):
    answers = calls.ask({node: {"for": node} for node in nodes}, dict, 1, work, limit=limit)
    assert all(reply["request"] == {"for": node} for node, reply in answers.replies.items())
    return answers


@pytest.mark.parametrize("through_gateway", [False, True])
def test_a_reply_is_cut_at_the_limit_and_stops_no_other(folder, through_gateway):
    nodes = ("a", "endless", "chatty", "noisy", "list", "down", "b")
    if through_gateway:
        route(folder, "HERE: gateway", f"gateway: {','.join(nodes)}")
    replies, unreached = ask(*nodes, limit=16 << 10)
    assert list(replies) == ["a", "noisy", "b"]
    assert unreached == {
        **dict.fromkeys(("endless", "chatty"), "its reply is larger than the limit of 16 KiB"),
        "list": "no reply",
        "down": "ssh: No route to host",
    }


def test_a_gateway_that_is_down_is_passed_by(folder):
    route(folder, "HERE: down", "down: a,b,down2")
    replies, unreached = ask("a", "b", "c", "down2")
    assert (list(replies), list(unreached)) == (["a", "b", "c"], ["down2"])


def test_neither_a_node_nor_a_gateway_that_hangs_holds_us(folder):
    route(folder, "HERE: hung", "hung: a")
    unreached = ask("a", "hung2", work=0).unreached
    assert unreached["hung2"] == "no reply in 1 s" and unreached["a"].startswith("no reply ")


def test_a_topology_that_begins_elsewhere_is_not_for_this_host(folder):
    route(folder, "admin: hung", "hung: HERE,a")
    assert list(ask("a").replies) == ["a"]


def test_a_hook_reads_none_of_the_sites_files(folder):
    for name in ("clush.conf", "topology.conf"):
        (folder / name).write_text("broken")
    assert list(calls.ask_over_ssh({"a": {}}, 1, 60).replies) == ["a"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clush.conf", "fanout: 3"),
        ("clush.conf", "[Main]\nfanout: many"),
        ("clush.conf", "[Main]\nssh_options: 'open"),
        ("topology.conf", "broken"),
        ("topology.conf", "[routes]\nadmin: node[1"),
    ],
)
def test_a_broken_file_is_named(folder, name, text):
    (folder / name).write_text(text)
    with pytest.raises(UsageError, match=f"{folder}/{name}: "):
        site.read()


def test_the_sites_settings_and_groups_are_used(folder):
    (folder / "conf.d").mkdir()
    (folder / "conf.d/ours.conf").write_text("[Main]\nssh_options: -p 2222\nconnect_timeout: 7")
    with open(folder / "clush.conf", "a") as file:
        file.write("fanout: 3\ncommand_timeout: 9\nconfdir: $CFGDIR/conf.d\n")
    (folder / "groups.conf").write_text("[Main]\ndefault: ours\n[ours]\nmap: echo $GROUP[1-2]")
    assert site.read()[2:6] == ("-p 2222", 3, 7, 9)
    assert ask("a").replies["a"]["options"].startswith("-p 2222 ")
    assert calls.expand(["@rack"]) == ["rack1", "rack2"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root refuses")
def test_root_refuses_a_file_that_others_can_write(folder):
    (folder / "clush.conf").chmod(0o666)
    with pytest.raises(UsageError, match="others than root can write"):
        site.read()
