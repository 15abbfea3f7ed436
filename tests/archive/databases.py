"""A PostgreSQL server of the tests' own, on a Unix socket in its own folder."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager

import psycopg2

from tests.conftest import require
from tests.support import until

ADMIN = "admin"


class Server:
    """`admin` needs no password, and all other roles do."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, statement, database="postgres"):
        with closing(psycopg2.connect(self.url(database))) as connection:
            connection.autocommit = True
            connection.cursor().execute(statement)

    def url(self, database="postgres", login=ADMIN):
        return f"postgresql://{login}@/{database}?host={self.folder}"

    def answers(self):
        try:
            self.run("SELECT 1")
        except psycopg2.OperationalError:
            return False
        return True


@contextmanager
def running_postgresql(parent=None):
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    require(found, "this needs Debian's package postgresql")
    programs = os.path.dirname(found[-1])
    folder = tempfile.mkdtemp(prefix="jobreaper-postgresql-", dir=parent)
    how = {"cwd": folder, "stdout": subprocess.DEVNULL, "env": {}}
    if os.geteuid() == 0:  # the server refuses root
        shutil.chown(folder, "nobody")
        how.update(user="nobody", group="nogroup", extra_groups=[])
    try:
        options = ["-U", ADMIN, "-E", "UTF8", "--locale=C.UTF-8", "--no-sync", "--auth=trust"]
        subprocess.run([f"{programs}/initdb", "-D", "data", *options], check=True, **how)
        with open(f"{folder}/data/pg_hba.conf", "w") as rules:
            rules.write(f"local all {ADMIN} trust\nlocal all all scram-sha-256\n")
        options = ["-k", folder, "-c", "listen_addresses=", "-c", "fsync=off"]
        options += ["-c", "log_min_messages=panic"]
        with subprocess.Popen([f"{programs}/postgres", "-D", "data", *options], **how) as process:
            try:
                until((server := Server(folder)).answers)
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)  # nothing need be saved
    finally:
        shutil.rmtree(folder)
