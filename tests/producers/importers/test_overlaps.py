"""A table and its scheduler's records of the same jobs, in either order."""

import json
import re

import polars as pl
import pytest

from jobmeter.producers.importers import overlaps
from jobmeter.producers.importers.reading import Options, open_input
from jobmeter.schemas.frames import JOBS
from jobmeter.schemas.units import HOUR_MS
from jobmeter.streams.kernel.jobs import resolve
from tests.events import at, run, sighting
from tests.imports import write
from tests.producers.collectors.batch import held_s

SLURM = re.sub(
    r"(\d) (\d\d)",
    r"2025-03-0\1T\2:00:20",
    """\
JobID,JobIDRaw,User,Account,State,Submit,Start,End,NCPUS
1,1,ada,vision,COMPLETED,1 09,1 10,1 12,1
1,1,ada,vision,COMPLETED,9 09,9 10,9 12,1
2_0,3,ada,vision,COMPLETED,1 09,1 10,1 12,1
2_1,2,ada,vision,FAILED,1 09,1 11,1 13,1
4,4,ada,vision,NODE_FAIL,1 09,1 10,1 12,1
4,4,ada,vision,REQUEUED,1 12,2 10,2 12,1
4,4,ada,vision,COMPLETED,2 12,3 10,3 12,1
5+0,5,ada,vision,COMPLETED,1 09,1 10,1 12,1
5+1,6,ada,vision,COMPLETED,1 09,1 10,1 12,1
7,7,ada,vision,CANCELLED,1 09,,1 12,1
""",
)
SLURM_TOTALS = 7, 18
TABLES = {
    "no user": SLURM.replace("User", "Unread"),
    "other names": SLURM.replace("ada", "Ada Lovelace"),
    "no seconds": SLURM.replace(":00:20", ":00"),
    "no submission": SLURM.replace("Submit", "Unread"),
}
SACCT = "sacct", SLURM.replace(",", "|")
RAW = re.sub(r"(?m)^5\+.*\n", "", SLURM).replace("JobID,", "Unread,")
UNNUMBERED = {
    "shared id": ("csv", re.sub(r"2_\d", "2", SLURM)),
    "shared id, no seconds": ("csv", re.sub(r"2_\d", "2", TABLES["no seconds"])),
    "raw id": ("csv", RAW),
    "raw id in sacct": ("sacct", RAW.replace(",", "|")),
}
ORDERS = pytest.mark.parametrize("order", [list, reversed], ids=["table first", "table last"])
SUBMITTED, STARTED = at("2025-03-01 09:00:20"), at("2025-03-01 10:00:20")


class Store:
    """Job records, as imports and collectors leave them."""

    def __init__(self, *collectors):
        self.records, self.collectors = JOBS.empty().with_columns(source=pl.lit("")), collectors

    def add(self, source, records):
        self.records = pl.concat([self.records, JOBS.complete(records).with_columns(source=pl.lit(source))])

    def take(self, format, content):
        """Gives the refusals by line."""
        with open_input(write("input", content), Options(format)) as file:
            (batch,) = (each for each in file.batches() if each.kind == JOBS and each.records.height)
        rows = JOBS.complete(batch.records).with_columns(batch.records["line"])
        settled = overlaps.settle(rows, self.records, batch.keys, self.collectors).records
        self.add(f"{format}-0", settled.filter(pl.col("reason").is_null()))
        return dict(settled.drop_nulls("reason").select("line", "reason").rows())

    @property
    def totals(self):
        """Jobs, and core-hours."""
        return resolve(self.records).jobs.height, sum(held_s(self.records, "cpu_milli").values()) / 3600


def table(*ids):
    rows = (f"{name},1,{SUBMITTED},{STARTED},{STARTED + 2 * HOUR_MS}\n" for name in ids)
    return "id,cpus,submitted,started,ended\n" + "".join(rows)


@ORDERS
@pytest.mark.parametrize("name", TABLES)
def test_a_table_and_a_sacct_file_count_each_job_once(name, order):
    store = Store()
    assert [store.take(*file) for file in order([("csv", TABLES[name]), SACCT])] == [{}, {}]
    assert store.totals == SLURM_TOTALS


@pytest.mark.parametrize("name", UNNUMBERED)
def test_unnumbered_tasks_find_slurms_own_and_hold_them_off_if_those_come_later(name):
    first, last = Store(), Store()
    first.take(*UNNUMBERED[name])
    refused = first.take(*SACCT)
    assert (list(refused), "`jobmeter revoke " in refused[4]) == ([4, 5], True)
    assert [last.take(*SACCT), last.take(*UNNUMBERED[name])] == [{}, {}]
    assert first.totals == last.totals == SLURM_TOTALS


@ORDERS
def test_a_tables_attempts_give_way_to_yarns_application(order):
    app = {"id": "application_17_0001", "user": "ada", "queue": "vision", "state": "FINISHED"}
    app |= {"finalStatus": "SUCCEEDED", "vcoreSeconds": 7200, "memorySeconds": 7200}
    app |= {"startedTime": SUBMITTED, "launchTime": STARTED + 250, "finishedTime": STARTED + 3 * HOUR_MS}
    runs = [(app["id"], 1, 0), (app["id"], 2, 2), ("application_17_0002", "", 0)]
    rows = (f"{name},{attempt},1,{SUBMITTED},{STARTED + hour * HOUR_MS},1h\n" for name, attempt, hour in runs)
    files = [
        ("csv", "id,attempt,cpus,submitted,started,duration\n" + "".join(rows)),
        ("yarn", json.dumps({"apps": {"app": [app, app | {"id": runs[2][0], "vcoreSeconds": 3600}]}})),
    ]
    store = Store()
    assert ([store.take(*file) for file in order(files)], store.totals) == ([{}, {}], (2, 3))


@ORDERS
def test_a_table_ends_a_job_that_a_collector_last_saw_running(order):
    seen = sighting("1", STARTED, STARTED + 60_000, submitted_at=SUBMITTED)
    store, polled = Store(), JOBS.records([seen | {"allocation_id": f"1@{STARTED // 1000}"}])
    for step in order([lambda: store.take("csv", table(1, 2)), lambda: store.add("slurm", polled)]):
        step()
    assert store.totals == (2, 4)


def test_a_row_that_may_be_a_collected_pod_is_known_by_its_name_or_refused():
    store = Store()
    pod = run("vision/train@0a1b2c3d", STARTED, STARTED + HOUR_MS, submitted_at=SUBMITTED)
    store.add("kubernetes", JOBS.records([pod]))
    assert store.take("csv", table("train").replace("submitted", "unread")) == {}
    ((line, reason),) = store.take("csv", table("train", "vision/train", "7")).items()
    assert (line, store.records.height, "may be the job vision/train@0a1b2c3d" in reason) == (4, 1, True)


@pytest.mark.parametrize(
    ("is_slurm", "hours", "refused"), [(False, 0, [2, 3, 4]), (True, 0, [3, 4]), (False, 3, [])]
)
def test_rows_wait_for_a_collector_that_would_send_them_under_other_keys(is_slurm, hours, refused):
    store = Store(overlaps.Collector("live", is_slurm, STARTED + hours * HOUR_MS))
    assert (
        sorted(store.take("csv", table(1, 2, 2).replace(f",{STARTED},", f",{STARTED + 1000},", 2))) == refused
    )


def test_a_table_with_a_row_for_an_array_beside_its_tasks_can_be_imported_again():
    store = Store()
    assert ([store.take("csv", table(7, "7_1", "7_2")) for _ in range(2)], store.totals) == ([{}, {}], (3, 6))


def test_rows_of_one_id_that_were_submitted_apart_and_started_together_all_count():
    store = Store()
    store.take("csv", table(1, 1).replace(str(SUBMITTED), str(SUBMITTED + 5000), 1))
    assert store.totals == (2, 4)


def test_tasks_that_follow_each_other_in_a_table_without_submissions_are_no_requeues():
    store = Store()
    store.take(
        "csv", f"id,cpus,state,started,duration\n1,1,FAILED,{STARTED},1h\n1,1,FAILED,{STARTED + HOUR_MS},1h"
    )
    assert store.totals == (2, 2)


@pytest.mark.parametrize("name", UNNUMBERED)
def test_unnumbered_tasks_give_way_to_a_collector_that_comes_later(name):
    store, slurm = Store(), Store()
    store.take(*UNNUMBERED[name])
    slurm.take(*SACCT)
    gone, renamed = overlaps.give_way(store.records.with_row_index("line"), slurm.records)
    store.records = store.records.with_row_index("line").join(gone, on="line", how="anti").drop("line")
    store.add("csv-0", renamed)
    assert overlaps.give_way(store.records.with_row_index("line"), slurm.records)[0].is_empty()
    store.add("slurm", slurm.records)
    assert (sorted(renamed["job_id"]), store.totals) == (["2_0", "2_1"], SLURM_TOTALS)


@pytest.mark.parametrize(("seen_at", "count"), [(SUBMITTED, 1), (STARTED + 9 * HOUR_MS, 2)])
def test_a_task_that_ran_before_another_was_seen_waiting_is_not_that_one(seen_at, count):
    store = Store()
    store.add("slurm", JOBS.records([sighting("7_1", None, seen_at, submitted_at=SUBMITTED)]))
    store.take("csv", table(7))
    assert store.totals == (count, 2)
