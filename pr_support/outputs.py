"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pr_support.errors import InputError


@contextmanager
def whole(path: str | Path, replace: bool = False) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or a folder. It becomes `path` only if the block succeeds."""
    target = Path(path).resolve()
    if not replace and target.exists() and (any(target.iterdir()) if target.is_dir() else target.stat().st_size):
        raise InputError(f"{path} already exists and is not empty: choose another path, or remove it")
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{path} is the current folder or holds it: choose a new folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    draft, previous = staging / target.name, staging / f"{target.name}.old"
    try:
        yield draft
        if draft.is_dir() and target.exists():  # a rename replaces a file with a file, but no folder that has content
            target.rename(previous)
        os.replace(draft, target)
    except OSError as error:
        if error.errno and error.filename is None:  # a failed write does not say which file it was
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(staging, ignore_errors=True)
