"""How the pipeline is doing, for `jobmeter status` and for `/metrics`."""

from typing import NamedTuple

import polars as pl

from jobmeter.broker import Kafka
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.frames import INPUTS, USAGE
from jobmeter.schemas.units import DAY_MS
from jobmeter.sinks.store import Store, sql
from jobmeter.streams.owner import READ

CONSUMED = {"streams": READ, "sink": (*INPUTS, *USAGE)}


class Stored(NamedTuple):
    counts: dict[str, int]
    """dirty_quarters, rejected, rejected_lately (in a day), lost, lost_lately (in a week)."""
    last_polls: pl.DataFrame
    freshness: pl.DataFrame
    current_use: pl.DataFrame


def stored(store: Store) -> Stored:
    times = {"day_ago_at": now_at() - DAY_MS, "week_ago_at": now_at() - 7 * DAY_MS}
    counts, *tables = (
        store.query(sql("jobmeter.sinks", name), **times) for name in ("vitals", *Stored._fields[1:])
    )
    return Stored(counts.row(0, named=True), *tables)


def progress(kafka: Kafka) -> pl.DataFrame:
    """A row for each role and partition, with the offset that is `done` and the `lag` in messages."""
    return pl.DataFrame(
        {"role": role, "topic": kind.name, "partition": partition, "done": done, "lag": max(0, end - done)}
        for role, kinds in CONSUMED.items()
        for (kind, partition), (done, end) in kafka.lag(role, kinds).items()
    )
