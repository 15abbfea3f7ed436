"""What is stored of jobs: records, which last, and watches on live jobs, which do not."""
