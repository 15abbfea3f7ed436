from jobreaper.cli.main import console

console()
