"""What the signal witness costs a process that sends many signals."""

import shlex
import statistics

from tests.conftest import running_lab

ROUNDS = 7
SENDER = """
import os, signal, sys, time
number = signal.Signals[sys.argv[1]]
signal.signal(number, signal.SIG_IGN)
began = time.perf_counter()
for _ in range(300_000):
    os.kill(os.getpid(), number)
print(time.perf_counter() - began)
"""


def main():
    def time_sending(name):
        return float(lab.run("node1", f"python3 -c {shlex.quote(SENDER)} {name}"))

    kinds = {"SIGUSR1": "a signal that is noted", "SIGWINCH": "one that the filter drops"}
    ratios = {name: [] for name in kinds}
    with running_lab("bare") as lab:
        for _ in range(ROUNDS):
            without = {name: time_sending(name) for name in kinds}
            with lab.witness("node1"):
                lab.run("node1", "jobreaper sweep")
                for name in kinds:
                    ratios[name].append(time_sending(name) / without[name])
    for name, kind in kinds.items():
        print(f"{kind}: {statistics.median(ratios[name]):.2f} times as long as with no witness")


if __name__ == "__main__":
    main()
