import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_device(monkeypatch):
    """A command's --device must not outlive its test."""
    monkeypatch.setattr("pr_support.devices._chosen", None)


@pytest.fixture(scope="session")
def reference_data():
    """Public data that is not part of the repository. See docs/development.md."""
    if not (folder := os.environ.get("PLANNER_REFINER_DATA")):
        pytest.skip("PLANNER_REFINER_DATA is not set")
    return Path(folder)
