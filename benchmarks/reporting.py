"""A year's report by user, against a bare chDB process that runs its main query.

python benchmarks/reporting.py [DAYS [USERS]]. Every user is active in every quarter hour, the worst case.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from bench import ROUNDS, spread
from clickhouse_connect.driver.binding import format_bind_value

from jobmeter.reports import usage
from jobmeter.schemas.frames import USAGE_USER, USAGE_VC
from jobmeter.services import open_store
from jobmeter.settings import exactly

FIRST = date(2025, 1, 1)
VCS = 50
BARE = """
import chdb, json, sys
engine = chdb.connect(sys.argv[1])
engine.query("USE jobmeter")
sys.stdout.buffer.write(engine.query(sys.argv[2], "CSV", params=json.loads(sys.argv[3])).bytes())
"""


def fill(store, table, kind, rows, days):
    names = {
        "vc": f"concat('vc', toString(n % {VCS}))",
        "user": "concat('user', toString(n))",
        "gpu_model": "'H100'",
    }
    values = {
        f"`records.{name}`": names.get(name)
        or (
            f"cityHash64(n, number, '{name}') % 900 * 1000000" if name.endswith("_ms") else "(n + number) % 2"
        )
        for name in kind.columns
    }
    arrays = ", ".join(f"arrayMap(n -> {value}, range({rows}))" for value in values.values())
    for day in range(0, days, 7):
        store.command(
            f"INSERT INTO {table} (cluster, length_ms, start_at, revision, closed, {', '.join(values)}) "
            f"SELECT 'c', 900000, (toInt64(toDate('{FIRST}')) * 96 + number) * 900000, 1, true, {arrays} "
            f"FROM numbers({day * 96}, {min(7, days - day) * 96})"
        )
    store.command(f"OPTIMIZE TABLE {table} FINAL")


class Spy:
    """Remembers the last query."""

    def __init__(self, store):
        self.store = store

    def query(self, text, **parameters):
        self.last = text, json.dumps({name: format_bind_value(value) for name, value in parameters.items()})
        return self.store.query(text, **parameters)


def main(days=365, users=1000):
    last = FIRST + timedelta(days - 1)
    with tempfile.TemporaryDirectory(prefix="jobmeter-bench-") as folder:
        with open_store(exactly(data_dir=Path(folder))) as store:
            fill(store, "user_windows", USAGE_USER, users, days)
            fill(store, "vc_windows", USAGE_VC, VCS, days)
            spy = Spy(store)
            assert usage.query(spy, usage.Request("month", ("user",), FIRST, last)).height >= users
        report = [sys.executable, "-m", "jobmeter", "report", "--from", str(FIRST), "--to", str(last)]
        commands = {
            "bare chDB": [sys.executable, "-c", BARE, f"{folder}/clickhouse/data", *spy.last],
            "CSV by user": [*report, "--by", "user", "--format", "csv"],
            "CSV by VC": [*report, "--format", "csv"],
            "full HTML": [*report, "--format", "html"],
        }
        own = {name: value for name, value in os.environ.items() if not name.startswith("JOBMETER_")}
        seconds = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, command in commands.items():
                began = time.perf_counter()
                subprocess.run(
                    command,
                    stdout=subprocess.DEVNULL,
                    env=own | {"JOBMETER_DATA_DIR": folder},
                    cwd=folder,
                    check=True,
                )
                seconds[name].append(time.perf_counter() - began)
    print(f"{days} days, {users:,} users, {days * 96 * users:,} rows. Seconds, and times the bare process:")
    for name, taken in seconds.items():
        ratio = statistics.median(taken) / statistics.median(seconds["bare chDB"])
        print(f"{name:12} {spread(taken, '.2f')}  {ratio:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
