"""What a job leaves besides processes: scratch, and shared memory."""
