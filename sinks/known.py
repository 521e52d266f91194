"""Which records the store already holds, looked up a stretch of time at a go.

Equal records fall in the same bucket of time, and so do the tasks of a job array.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from jobmeter.schemas.frames import CAPACITY, JOBS, SAMPLES, Kind
from jobmeter.schemas.intervals import START
from jobmeter.schemas.limits import FIRST_AT
from jobmeter.schemas.units import DAY_MS, HOUR_MS, MINUTE_MS
from jobmeter.sinks.store import Store, sql

CONTESTED_AT_ONCE = 100_000

_BUCKET_MS = {JOBS: HOUR_MS, SAMPLES: MINUTE_MS, CAPACITY: DAY_MS}
_PLACED_AT = {JOBS: pl.coalesce("submitted_at", FIRST_AT), SAMPLES: START, CAPACITY: pl.col("since")}


def bucket(kind: Kind) -> pl.Expr:
    return _PLACED_AT[kind] // _BUCKET_MS[kind]


def counts(store: Store, kind: Kind, cluster: str, buckets: Sequence[int]) -> pl.DataFrame:
    """How many `records` each `bucket` holds, from the lowest of these to the highest."""
    found = _query(store, "known_counts", kind, cluster, buckets)
    return found.cast({"bucket": pl.Int64, "records": pl.Int64})


def records(store: Store, kind: Kind, cluster: str, buckets: Sequence[int]) -> pl.DataFrame:
    """With their `source`."""
    if not buckets:
        return kind.empty().with_columns(source=pl.lit(""))
    found = _query(store, "known_records", kind, cluster, buckets, buckets=buckets)
    return found.select(*kind.columns, pl.col("source").cast(pl.String)).cast(kind.columns)


def contested(store: Store, since_at: int) -> Iterator[tuple[str, pl.DataFrame]]:
    """A cluster's job records from where a collector has, since `since_at`, sent some after an import.

    Each has its `source`, whether that is `imported`, and a `line` that stands for the record.
    """
    text = sql(__package__, "placed_jobs") + sql(__package__, "contested_buckets")
    found = store.query(text, bucket_ms=_BUCKET_MS[JOBS], since_at=since_at)
    part = (pl.col("records") + 20).cum_sum() // CONTESTED_AT_ONCE  # each bucket is named in the query
    for (cluster, _), some in found.group_by("cluster", part=part):
        buckets = some["bucket"].to_list()
        rows = _query(store, "known_records", JOBS, cluster, buckets, buckets=buckets)
        rows = rows.sort("observed_at").unique(["source", "line"], keep="last")
        about = pl.col("source").cast(pl.String), pl.col("imported").cast(pl.Boolean), "line"
        yield cluster, rows.select(*JOBS.columns, *about).cast(JOBS.columns)


def through(store: Store, cluster: str, source: str) -> int:
    """The latest mark of a live source, or 0."""
    return int(store.query(sql(__package__, "known_through"), cluster=cluster, source=source).item())


def are_new(kind: Kind, incoming: pl.DataFrame, stored: pl.DataFrame) -> pl.Series:
    """False for each record that is stored already, or repeats an earlier one, and was observed no later."""
    fields = (
        pl.col(name).list.join("\n") if name == "labels" else pl.col(name)
        for name in kind.columns
        if name != "observed_at"
    )
    columns = {"content": pl.struct(fields).hash(), "at": START if kind == SAMPLES else pl.col("observed_at")}
    latest = stored.select(**columns).group_by("content").agg(stored_at=pl.col("at").max())
    marked = incoming.select(**columns).join(latest, on="content", how="left", maintain_order="left")
    later = (pl.col("at") > pl.col("stored_at")).fill_null(True)
    return marked.select(later & pl.struct("content", "at").is_first_distinct()).to_series()


def _query(
    store: Store, name: str, kind: Kind, cluster: str, among: Sequence[int], /, **parameters: object
) -> pl.DataFrame:
    length = _BUCKET_MS[kind]
    span = {"start_at": min(among) * length, "end_at": (max(among) + 1) * length}
    parts = [*(["placed_jobs"] if kind == JOBS else []), f"known_{kind.name}", name]
    text = "".join(sql(__package__, part) for part in parts)
    return store.query(text, cluster=cluster, bucket_ms=length, **span, **parameters)
