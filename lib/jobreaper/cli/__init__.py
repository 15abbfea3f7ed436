"""One module for each command. They parse and print, and decide nothing."""
