"""The records of jobs: how they are written, found, read and explained."""
