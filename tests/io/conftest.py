import shlex

import pytest

from distreg.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command, check its status, and return what it printed."""

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run
