"""The only code that reads /proc or /sys, or sends a signal."""
