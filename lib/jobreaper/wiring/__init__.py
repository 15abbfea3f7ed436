"""What every `install` target shares: changes to files, hook scripts, and checks of them."""
