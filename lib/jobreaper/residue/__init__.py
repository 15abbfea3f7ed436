"""What a job leaves besides processes: mounts, scratch, shared memory and temporary files."""
