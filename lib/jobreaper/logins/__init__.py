"""ssh logins, and the jobs that they were made for."""
