import subprocess
import sys

import pytest

PRELUDE = """
import resource, polars as pl
from jobmeter.services import open_store
from jobmeter.settings import load

def add(store, number):
    store.insert("imports", pl.DataFrame({"cluster": ["c"], "source": [f"import-{number}"]}))

with open_store(load()) as store:
"""


def script(body):
    return subprocess.run([sys.executable, "-c", f"{PRELUDE}    {body}"], capture_output=True, text=True)


@pytest.mark.parametrize(
    "write",
    [
        "store.command('INSERT INTO imports (source) SELECT toString(rand64()) FROM numbers(99)')",
        "store.command('OPTIMIZE TABLE imports FINAL')",
    ],
    ids=["insert", "merge"],
)
def test_failed_write_is_not_acknowledged_and_damages_nothing(write):
    fill = "resource.setrlimit(resource.RLIMIT_FSIZE, (100, -1))"
    failed = script(f"add(store, 1); add(store, 2); {fill}; {write}; print('acknowledged')")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "free some disk space" in failed.stderr
    after = script(
        "add(store, 3); print(*store.query('SELECT source FROM imports ORDER BY source')['source'])"
    )
    assert after.stdout.split() == ["import-1", "import-2", "import-3"], after.stderr
