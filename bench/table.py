"""Each piece of work beside its yardstick; or only some: `[ps|hooks|reap|sweep|records]...`."""

import shutil
import sys

from tests.conftest import running_lab
from tests.lab.cluster import POLICY
from tests.support import REPOSITORY


def main():
    with running_lab("bare") as lab:
        programs = shutil.copytree(REPOSITORY / "bench/host", lab.folder / "bench")
        shutil.copy(REPOSITORY / "tests/spool/format-1.jsonl", programs)
        lab.write("node1", POLICY, (REPOSITORY / "conf/jobreaper.yaml").read_text())
        print(f"{'':58}{'ratio':>6} {'limit':8}{'ours':>10} {'yardstick':>10} {'peak':>7}")
        sys.stdout.flush()
        command = f"python {programs}/table.py {' '.join(sys.argv[1:])}"
        return lab.start("node1", command, stdout=None, stderr=None).wait()


if __name__ == "__main__":
    sys.exit(main())
