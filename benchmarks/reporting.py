"""A year's report by user, against a bare chDB process that runs its main query.

python benchmarks/reporting.py [imported] [dense]
"""

import json
import statistics
import subprocess
import sys
import time

import stores
from bench import ROUNDS, spread
from clickhouse_connect.driver.binding import format_bind_value
from environment import environment
from stores import FIRST, LAST, USERS

from jobmeter.reports import usage
from jobmeter.services import open_store
from jobmeter.settings import exactly

BARE = """
import chdb, json, sys
engine = chdb.connect(sys.argv[1])
engine.query("USE jobmeter")
sys.stdout.buffer.write(engine.query(sys.argv[2], "CSV", params=json.loads(sys.argv[3])).bytes())
"""


class Spy:
    """Remembers the last query."""

    def __init__(self, store):
        self.store = store

    def query(self, text, **parameters):
        self.last = text, json.dumps({name: format_bind_value(value) for name, value in parameters.items()})
        return self.store.query(text, **parameters)


def measure(data_dir):
    with open_store(exactly(data_dir=data_dir)) as store:
        spy = Spy(store)
        assert usage.query(spy, usage.Request("month", ("user",), FIRST, LAST)).height >= USERS
    report = [sys.executable, "-m", "jobmeter", "report", "--from", str(FIRST), "--to", str(LAST)]
    commands = {
        "bare chDB": [sys.executable, "-c", BARE, f"{data_dir}/clickhouse/data", *spy.last],
        "CSV by user": [*report, "--by", "user", "--format", "csv"],
        "CSV by VC": [*report, "--format", "csv"],
        "full HTML": [*report, "--format", "html"],
    }
    seconds = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            began = time.perf_counter()
            subprocess.run(
                command, stdout=subprocess.DEVNULL, env=environment(data_dir), cwd=data_dir, check=True
            )
            seconds[name].append(time.perf_counter() - began)
    print(f"{data_dir.name}: seconds, and times the bare process")
    for name, taken in seconds.items():
        ratio = statistics.median(taken) / statistics.median(seconds["bare chDB"])
        print(f"{name:12} {spread(taken, '.2f')}  {ratio:.2f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("imported", "dense"):
        with stores.built(getattr(stores, name)) as folder:
            measure(folder)
