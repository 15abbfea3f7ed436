"""`jobreaper reap`: clean up after a job, when a person asks."""
