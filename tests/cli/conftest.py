import pytest

from jobreaper.cli.main import main


@pytest.fixture
def call(capsys, mocker, tmp_path):
    """Runs a command. Returns its exit status, output and errors."""
    mocker.patch("jobreaper.config.MAIN_FILE", str(tmp_path / "jobreaper.yaml"))
    mocker.patch("jobreaper.config.cache._FOLDER", str(tmp_path / "policy-cache"))

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
