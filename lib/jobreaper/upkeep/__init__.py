"""A node between hooks: whose each process is, and what `sweep` does about it."""
