"""The textfile for Prometheus, as its own `promtool` judges it."""

import os
import shutil
import subprocess

import pytest

from jobreaper.ps import monitoring
from jobreaper.state.counters import Counters


@pytest.mark.skipif(not (shutil.which("promtool") or os.environ.get("CI")), reason="no promtool")
def test_promtool_accepts_the_gauges_and_the_counters(tmp_path):
    rogue = {"verdict": "rogue", "job": "7", "user": "ana", "name": '\x1b"\\\n\udcff}'}
    rogue.update(spare=None, devices=["/dev/mx0"], rss_bytes=1, stuck=False)
    monitoring.write(str(tmp_path / "file"), [rogue], [], Counters(0, {"oom": 3}, 5))
    content = (tmp_path / "file").read_text()
    check = subprocess.run(
        ["promtool", "check", "metrics"], input=content, capture_output=True, text=True, check=False
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
    assert {
        "# TYPE jobreaper_jobs_total counter",
        'jobreaper_jobs_total{cause="oom"} 3',
        'jobreaper_jobs_total{cause="exit"} 0',
        "jobreaper_reaped_processes_total 5",
    } <= set(content.splitlines())


def test_what_is_no_regular_file_is_not_replaced(tmp_path, mocker):
    replace = mocker.patch("jobreaper.files.replace")
    os.mkfifo(tmp_path / "fifo")
    for path in ("/dev/null", "/dev/stdout", tmp_path / "fifo", tmp_path):
        with pytest.raises(OSError, match="need a regular file"):
            monitoring.write(str(path), [], [])
    replace.assert_not_called()
