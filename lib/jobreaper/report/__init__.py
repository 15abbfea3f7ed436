"""What people read: a job's report, tables, node sets, and the log."""
