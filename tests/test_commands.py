from unittest.mock import Mock

import pytest

from pr_support.commands import run
from pr_support.errors import InputError


@pytest.mark.parametrize(
    ("error", "code", "line"),
    [
        (InputError("a.json:\nbad"), 1, "error: a.json: bad"),
        (OSError(28, "No space left"), 1, "error: [Errno 28] No space left"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_expected_failures_are_one_line_and_an_exit_code(error, code, line, capsys):
    with pytest.raises(SystemExit) as stop:
        run(Mock(side_effect=error))
    assert (stop.value.code, capsys.readouterr().err) == (code, line + "\n")


def test_a_bug_keeps_its_traceback():
    with pytest.raises(KeyError):
        run(Mock(side_effect=KeyError))
