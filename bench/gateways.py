"""Calls to 200 lab hosts, first directly and then through gateways, beside `clush` doing likewise.

All hosts share the machine's cores, so wall time says little of a real cluster. The CPU time of the
calling host, and of a gateway, does.
"""

import os
import sys

from bench.timing import CLUSH, cpu_seconds, empty_python, medians, timed
from tests.conftest import running_lab
from tests.lab.cluster import POLICY

NODES = int(os.environ.get("BENCH_NODES", "200"))
GATEWAYS = 4
ROUNDS = 3
LIMIT = 1.5  # of collect

NODE_SET = f"node[1-{NODES}]"
GATEWAY_SET = f"node[{NODES + 1}-{NODES + GATEWAYS}]"
# Each node gets the same request from `ps`, and one of its own from `collect`.
CALLS = {
    "ps": f"jobreaper ps --check -w '{NODE_SET}'",
    "collect": f"jobreaper collect -w '{NODE_SET}'",
}


def gateways_cpu(lab):
    return sum(cpu_seconds(lab, f"node{NODES + n}") for n in range(1, GATEWAYS + 1))


def last_caller(lab):
    """The number of the host that logged in to node1 last. The login host comes after the nodes."""
    log = (lab.folder / "node1/sshd.log").read_text()
    return int(log.rpartition("Accepted publickey for root from 10.77.0.")[2].split()[0])


def compare(lab, *, through_gateways):
    """Whether the limit was met."""
    way = f"through {GATEWAYS} gateways" if through_gateways else "directly"
    commands = {"clush": empty_python(lab, NODE_SET), **CALLS}
    taken, on_gateways = {name: [] for name in commands}, dict.fromkeys(commands, 0.0)
    for _ in range(ROUNDS):
        for name, command in commands.items():
            before = gateways_cpu(lab)
            taken[name].append(timed(lab, "login", command))
            on_gateways[name] += (gateways_cpu(lab) - before) / ROUNDS
            assert (last_caller(lab) <= NODES + GATEWAYS) == through_gateways, name
    times = {name: medians(samples) for name, samples in taken.items()}
    for name, each in times.items():
        print(
            f"{name}, {NODES} hosts {way}: {each.wall:.1f} s; CPU {each.cpu:.1f} s in all,"
            f" {each.callers_cpu:.2f} s on the caller, {on_gateways[name]:.2f} s on the gateways"
        )
    ratio = times["collect"].wall / times["clush"].wall
    print(f"ratio of collect {ratio:.2f}, limit {LIMIT:g}", flush=True)
    return ratio <= LIMIT


def main():
    with running_lab("bare", LAB_NODES=str(NODES + GATEWAYS)) as lab:
        # With the cores shared, hosts that are called at once are slow to let us in.
        lab.write("login", POLICY, "ssh_timeout: 60")
        lab.write("login", "/etc/clustershell/clush.conf", "[Main]\nconnect_timeout: 60\n")
        timed(lab, "login", f"{CLUSH} -S -w '{NODE_SET}' jobreaper run true")
        timed(lab, "login", CALLS["collect"])
        met = [compare(lab, through_gateways=False)]
        routes = f"[routes]\nlogin: {GATEWAY_SET}\n{GATEWAY_SET}: {NODE_SET}\n"
        lab.write("login", "/etc/clustershell/topology.conf", routes)
        met.append(compare(lab, through_gateways=True))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
