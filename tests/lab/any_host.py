"""An answer on the login host, which every scheduler must give."""

from contextlib import ExitStack, contextmanager

from tests.support import until

SPOOL = "/var/spool/jobreaper"


def check_answers(lab, job, cause, nodes=("node1",)):
    """`job` is ana's, is over, and has left a `listener` on each of its nodes."""
    for node in nodes:
        lab.closed_record(node, job)
    job_id = job.partition(".")[0]

    def copies():
        return list(lab.outside("/home/ana/.jobreaper/copies").glob(f"*/{job_id}_*"))

    until(lambda: len(copies()) == len(nodes))
    assert {each.stat().st_uid for each in copies()} == {2001}
    with without_ssh(lab), wiped(lab, nodes):
        assert lab.call("ana@login", "ssh node1 true").returncode == 255
        answer = lab.why("ana@login", job)
        assert (answer["cause"], answer["source"], answer["node"]) == (cause, "home", nodes[0])
        assert list(answer["other_nodes"]) == list(nodes[1:])
        assert all("listener" in told for told in answer["other_nodes"].values())
        latest = lab.run("ana@login", "jobreaper why")
        assert latest.startswith(f"Job {job} of ana") and latest.endswith("~/.jobreaper.")
        shown = lab.json("ana@login", f"jobreaper show {job}")
        assert [each["node"] for each in shown] == list(nodes)
        assert all("listener" in [e["name"] for e in each["leftovers"]] for each in shown)
        for command in ("why", "show"):
            refused = lab.call("ben@login", f"HOME=/home/ana jobreaper {command} {job}")
            assert (refused.returncode, refused.stdout) == (1, "")


def check_admins_answer(lab, job, cause, nodes=("node1",)):
    """With no archive, from the nodes that the scheduler names."""
    answer = lab.why("login", job)
    assert (answer["cause"], answer["source"]) == (cause, "node")
    assert list(answer["other_nodes"]) == list(nodes[1:])


def without_ssh(lab):
    keys = "/home/ana/.ssh/authorized_keys"
    return lab.changed("login", f"mv {keys} {keys}.off", f"mv {keys}.off {keys}")


@contextmanager
def wiped(lab, nodes):
    with ExitStack() as stack:
        for node in nodes:
            hide = f"mount -t tmpfs -o mode=755 tmpfs {SPOOL}"
            stack.enter_context(lab.changed(node, hide, f"umount -l {SPOOL}"))
        yield
