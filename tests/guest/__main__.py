"""A guest to try things in by hand. GUEST names its folder (/srv/guest-by-hand)."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from tests.guest.machine import booted_image
from tests.guest.node import Guest

parser = argparse.ArgumentParser(prog="python -m tests.guest", description=__doc__)
verbs = parser.add_subparsers(dest="verb", required=True)
verbs.add_parser("build", help="build and boot the image, unless that is done")
verbs.add_parser("up", help="start a fresh guest, with this checkout's .deb installed")
verbs.add_parser("down")
run = verbs.add_parser("run", help="run a shell command")
run.add_argument("--user", default="root")
run.add_argument("command")
put = verbs.add_parser("put", help="copy a file in")
put.add_argument("file", type=Path)
put.add_argument("path")
options = parser.parse_args()

guest = Guest(Path(os.environ.get("GUEST", "/srv/guest-by-hand")).absolute())
if options.verb == "build":
    booted_image()
if options.verb in ("up", "down") and (guest.folder / "disk.qcow2").exists():
    guest.stop()
    shutil.rmtree(guest.folder)
if options.verb == "up":
    guest.resume(booted_image())
    guest.install_product()
if options.verb in ("run", "put"):
    if options.verb == "run":
        done = guest.call(options.command, options.user)
    else:
        done = guest.call(f"cat >{options.path}", data=options.file.read_bytes())
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    sys.exit(done.returncode)
