"""Seconds for the slowest single query of each Grafana dashboard, and of each view of the live page.

python benchmarks/dashboards.py [imported] [dense]. With ALL=1 it lists every query.
"""

import os
import statistics
import sys
import time
from collections import defaultdict
from datetime import timedelta
from functools import partial
from pathlib import Path

import stores
from bench import ROUNDS
from stores import DAYS, FIRST

from jobmeter.grafana.panels import BUCKETS
from jobmeter.reports.cost import FREE
from jobmeter.reports.page.views import Views
from jobmeter.reports.periods import start_of
from jobmeter.schemas.units import DAY_MS, HOUR_MS, SECOND_MS
from jobmeter.services import open_store
from jobmeter.settings import exactly

sys.path.append(str(Path(__file__).parents[1]))
from tests.grafana.plugin import BOARDS, expand, queries

RANGES = {"hour": HOUR_MS, "day": DAY_MS, "month": 30 * DAY_MS, "year": DAYS * DAY_MS}
ZONE = "America/Los_Angeles"  # so that no range is whole UTC days


def timed(work):
    """Median wall and CPU seconds."""
    rounds = []
    for _ in range(ROUNDS):
        began = time.perf_counter(), time.process_time()
        work()
        rounds.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    return tuple(map(statistics.median, zip(*rounds, strict=True)))


def show(name, by_range, remark=""):
    cells = (f"{wall:5.2f} ({cpu:4.2f})" for wall, cpu in by_range)
    print(f"{name:22}", *cells, "", remark, flush=True)


def dashboards(store, chosen):
    start_at = start_of(FIRST, ZONE)
    for name, board in BOARDS.items():
        times = {}
        for title, text in queries(board).items():
            texts = (
                expand(text, start_at, start_at + ms, ms // BUCKETS // SECOND_MS, chosen)
                for ms in RANGES.values()
            )
            times[title] = [timed(partial(store.query, text)) for text in texts]
            if os.environ.get("ALL"):
                show("", times[title], title)
        slowest = max(times, key=lambda title: times[title][-1])
        show(f"Grafana {name}", map(max, zip(*times.values(), strict=True)), slowest)


class Stopwatch:
    """Times each query as the page runs it, which may be beside two others."""

    def __init__(self, store):
        self.store, self.taken = store, defaultdict(list)

    def query(self, text, **parameters):
        began = time.perf_counter()
        rows = self.store.query(text, **parameters)
        self.taken[text, repr(parameters)].append(time.perf_counter() - began)
        return rows

    def slowest(self):
        """The greatest median, of the queries since the last call."""
        taken, self.taken = self.taken, defaultdict(list)
        return max(map(statistics.median, taken.values()))


def pages(store, chosen):
    watch = Stopwatch(store)
    views = Views(watch, FREE, ZONE)
    for name, view, query in [
        ("clusters", views.overview, {}),
        ("VC", views.overview, {"vc": chosen["vc"]}),
        ("user", views.overview, {"user": chosen["user"]}),
        ("jobs", views.job_list, {}),
        ("job", views.job, {"id": chosen["job_id"]}),
        *((f"usage.{kind}", partial(views.download, kind), {}) for kind in ("csv", "html", "xlsx")),
    ]:
        lasts = (FIRST + timedelta((ms - 1) // DAY_MS) for ms in RANGES.values())
        asked = [query | {"from": str(FIRST), "to": str(last)} for last in lasts]
        whole, single = zip(*((timed(partial(view, one)), watch.slowest()) for one in asked), strict=True)
        show(f"Page {name}", whole)
        print(f"{'  its slowest query':22}", *(f"{seconds:5.2f}{'':7}" for seconds in single), flush=True)


def main(*names):
    for name in names or ("imported", "dense"):
        with stores.built(getattr(stores, name)) as data_dir, open_store(exactly(data_dir=data_dir)) as store:
            own = "SELECT job_id, allocation_id FROM allocations WHERE user = 'user1' AND started > {s:Int64}"
            found = store.query(f"{own} ORDER BY started LIMIT 1", s=start_of(FIRST, ZONE) // SECOND_MS)
            chosen = {"cluster": "c", "resource": "GPU", "vc": "vc1", "user": "user1"}
            chosen |= dict(zip(("job_id", "allocation"), found.row(0), strict=True))
            print(f"{name + ': wall (CPU)':22}", *(f"{span:>12}" for span in RANGES), " slowest in a year")
            dashboards(store, chosen)
            pages(store, chosen)


if __name__ == "__main__":
    main(*sys.argv[1:])
