"""The pictures of one job: its phases as bars, and its tasks' use as stacked charts."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from jobmeter.reports.document import OTHERS, Chart
from jobmeter.reports.queries import ask
from jobmeter.schemas.units import QUARTER_MS, SECOND_MS, floor_to
from jobmeter.sinks.store import Store

BUCKETS = 400
NAMED_TASKS = 8
SHOWN_ALLOCATIONS = 200

_RESOURCES = {"cpu": "CPU", "memory": "Memory", "gpu": "GPU"}


class Phase(NamedTuple):
    """`left` and `width` are percentages of the job's life."""

    label: str
    state: str
    seconds: float
    left: float
    width: float
    allocation: str | None


def lives(tenures: pl.DataFrame) -> pl.DataFrame:
    """A row for each allocation, whatever owners it had."""
    whole = pl.col("started").min(), pl.col("ended").max(), pl.col("state").last()
    return tenures.group_by("allocation_id", maintain_order=True).agg(whole)


def phases(job: Mapping[str, Any], allocations: pl.DataFrame) -> list[Phase]:
    started = job["started"] or job["last_seen"]
    spans: list[tuple[str, str, datetime, datetime, str | None]] = [
        (state, state, begin, max(begin, end), None)
        for state, begin, end in (
            ("waiting", job["submitted"], started),
            ("scheduling", job["scheduling_began"], job["scheduled"] or started),
        )
        if begin
    ]
    for name, begin, end, state in allocations.head(SHOWN_ALLOCATIONS).iter_rows():
        spans.append((name, state, begin, end, name))
    if not spans:
        return []
    first = min(span[2] for span in spans)
    percent_s = max((max(span[3] for span in spans) - first).total_seconds(), 1) / 100
    return [
        Phase(label, state, seconds, (begin - first).total_seconds() / percent_s, seconds / percent_s, name)
        for label, state, begin, end, name in spans
        for seconds in [(end - begin).total_seconds()]
    ]


def task_charts(store: Store, job: Mapping[str, Any], life: Mapping[str, Any], zone: str) -> Iterator[Chart]:
    """A chart for each resource of one allocation that has samples."""
    start_at, end_at = (round(life[name].timestamp() * SECOND_MS) for name in ("started", "ended"))
    bucket_ms = SECOND_MS * ((end_at - start_at) // (BUCKETS * SECOND_MS) + 1)
    chosen = {"cluster": job["cluster"], "job_id": job["job_id"], "allocation": life["allocation_id"]}
    # Samples of a running allocation may be newer than its last sighting.
    span = {"start_at": start_at, "end_at": end_at + QUARTER_MS, "bucket_ms": bucket_ms}
    for resource, title in _RESOURCES.items():
        rows = ask(store, "task_shares", resource=resource, **chosen, **span).drop_nulls()
        if rows.is_empty():
            continue
        rows = rows.with_columns(at=pl.col("Time").dt.epoch("ms"))
        last_at = max(end_at - 1, rows["at"][-1])
        edges = range(floor_to(start_at, bucket_ms), last_at + bucket_ms + 1, bucket_ms)
        areas = {label: [levels.get(at) for at in edges[:-1]] for label, levels in _by_task(rows).items()}
        whole = {"reserved": [1.0] * (len(edges) - 1)}
        yield Chart(f"{title} by task", list(edges), zone, areas, whole, tick="{x:.0%}")


def _by_task(rows: pl.DataFrame) -> dict[str, dict[int, float]]:
    """In lifecycle order. Past a few, the smallest are added together."""
    totals = rows.group_by("name").agg(pl.col("amount").sum()).sort(-pl.col("amount"), "name")
    names = totals["name"].head(NAMED_TASKS).sort().to_list()
    tasks = [name.partition(". ")[2] for name in names]
    labels = dict(zip(names, tasks if len(set(tasks)) == len(tasks) else names, strict=True))
    sums = rows.group_by("at", label=pl.col("name").replace_strict(labels, default=OTHERS)).agg(
        pl.col("amount").sum()
    )
    return {
        label: levels
        for label in [*labels.values(), OTHERS]
        if (levels := dict(sums.filter(label=label).select("at", "amount").iter_rows()))
    }
