"""Grid Engine."""

NAME = "sge"
