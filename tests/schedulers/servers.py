"""Where the servers from conda-forge are, and what their tests share."""

import os
import time
from pathlib import Path

import pytest

BIN = Path(__file__).parents[2] / "build" / "schedulers" / "conda" / "bin"


def program(name):
    if not (BIN / name).exists():
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{name} is not installed; run tests/schedulers/install-conda.sh")
    return BIN / name


def until(condition, within_s=60):
    """Returns what `condition` first gives that is true."""
    deadline_s = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.2)
    return result
