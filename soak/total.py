"""Add up what several runs of the soak have printed. Exits 1 unless all counts are 0."""

import argparse
import sys
from pathlib import Path

from soak import tally


def main():
    parser = argparse.ArgumentParser(prog="python -m soak.total", description=__doc__)
    parser.add_argument("outputs", type=Path, nargs="+", metavar="FILE")
    total = tally.Tally()
    for path in parser.parse_args().outputs:
        run = tally.parse(path.read_text())
        if not run.numbers["runs"]:
            parser.error(f"{path} has no counts: its run did not finish")
        total.add(run, f"{path.name}: ")
    print(*total.lines(), sep="\n")
    return 0 if total.is_clean() else 1


sys.exit(main())
