"""What the MOM's log says of a job whose start no hook saw."""

import time

import pytest

from jobreaper.model import Job, TrackedJob
from jobreaper.schedulers.openpbs import adapter, exits

AT = "01/31/2026 10:00:00;0004;pbs_mom;Job"


@pytest.mark.parametrize(
    ("message", "causes"),
    [
        ("7.n1;signal job with TermJob", ["deleted"]),
        ("17.n1;signal job with TermJob", []),
        ("7.n1;signal job with SIGTERM", []),
    ],
)
def test_a_deletion_is_known_from_the_log(tmp_path, message, causes):
    (tmp_path / "mom_logs").mkdir()
    log = tmp_path / "mom_logs" / time.strftime("%Y%m%d")
    log.write_text(f"{AT};7.n1;Started, pid = 5\n{AT};{message}\n")
    job, details = Job("openpbs", "7", 2001, "", 0, label="7.n1"), (f"{tmp_path}/mom_priv", None)
    tracked = TrackedJob(job, "enforce", (), (), "", details=adapter.Details(*details))
    assert [each["cause"] for each in exits.examine(tracked, 271)[1:]] == causes
