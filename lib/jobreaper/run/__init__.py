"""`jobreaper run` and `demo`: any command as a job, with no scheduler."""
