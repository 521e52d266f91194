"""The time that each Grafana dashboard's panels take in ClickHouse, one after another, by range.

python benchmarks/dashboards.py [DAYS [USERS]]. Every user is active in every quarter hour, the worst case.
"""

import statistics
import sys
import tempfile
import timeit
from pathlib import Path

from bench import ROUNDS
from reporting import FIRST, VCS, fill

from jobmeter.grafana.panels import BUCKETS
from jobmeter.reports.periods import start_of
from jobmeter.schemas.frames import USAGE_USER, USAGE_VC
from jobmeter.schemas.units import DAY_MS, HOUR_MS, SECOND_MS
from jobmeter.services import open_store
from jobmeter.settings import exactly

sys.path.append(str(Path(__file__).parents[1]))
from tests.grafana.plugin import BOARDS, expand

CHOSEN = {"cluster": "c", "resource": "GPU", "vc": "vc1", "user": "user1"}


def seconds(store, board, length_ms):
    start_at, interval_s = start_of(FIRST, "UTC"), length_ms // BUCKETS // SECOND_MS
    texts = [
        expand(panel["targets"][0]["rawSql"], start_at, start_at + length_ms, interval_s, CHOSEN)
        for panel in BOARDS[board]["panels"]
    ]
    return statistics.median(timeit.repeat(lambda: list(map(store.query, texts)), number=1, repeat=ROUNDS))


def main(days=365, users=1000):
    ranges = {"hour": HOUR_MS, "day": DAY_MS, "month": 30 * DAY_MS, "year": 365 * DAY_MS}
    with (
        tempfile.TemporaryDirectory(prefix="jobmeter-bench-") as folder,
        open_store(exactly(data_dir=Path(folder))) as store,
    ):
        fill(store, "user_windows", USAGE_USER, users, days)
        fill(store, "vc_windows", USAGE_VC, VCS, days)
        print(f"{days} days, {VCS} VCs, {users:,} users, no job records. Median seconds:")
        print(" " * 8, *(f"{name:>6}" for name in ranges))
        for board in "cluster", "vc", "user":
            print(f"{board:8}", *(f"{seconds(store, board, length):6.2f}" for length in ranges.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
