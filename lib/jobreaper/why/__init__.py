"""`jobreaper why`: say what ended a job."""
