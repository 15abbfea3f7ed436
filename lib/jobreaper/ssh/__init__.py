"""sshd, which is no scheduler, but starts processes for jobs and is wired like one."""
