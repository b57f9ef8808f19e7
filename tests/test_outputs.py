import errno
import os

import pytest

from pr_support.errors import InputError
from pr_support.outputs import whole


def test_output_appears_only_when_the_block_ends(tmp_path):
    with whole(tmp_path / "new" / "a.txt") as draft:
        draft.write_text("all")
        assert draft.name == "a.txt" and not (tmp_path / "new" / "a.txt").exists()
    assert [(path.name, path.read_text()) for path in (tmp_path / "new").iterdir()] == [("a.txt", "all")]


def test_a_full_disk_names_the_output_and_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match=r"No space.*masks"), whole(tmp_path / "masks") as draft:
        draft.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_content_is_replaced_only_on_request(tmp_path):
    (tmp_path / "old").touch()
    with pytest.raises(InputError, match="not empty"), whole(tmp_path):
        pytest.fail("the work must not start")
    with whole(tmp_path, replace=True) as draft:
        (draft / "new").mkdir(parents=True)
    assert os.listdir(tmp_path) == ["new"]


def test_an_interrupted_replacement_keeps_the_old_folder(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "model" / "old").mkdir(parents=True)
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt), whole(tmp_path / "model", replace=True) as draft:
        draft.mkdir()
    assert os.listdir(tmp_path) == ["model"] and os.listdir(tmp_path / "model") == ["old"]


def test_the_current_folder_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="current folder"), whole(".", replace=True):
        pass
