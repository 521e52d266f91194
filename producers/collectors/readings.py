"""How often a scheduler's counters are sent. Every reading is stored for ever."""

import polars as pl

from jobmeter.producers.collectors.collector import Cursor
from jobmeter.schemas.units import MINUTE_MS, RESOURCES


def thinned(jobs: pl.DataFrame, now_at: int, cursor: Cursor) -> pl.DataFrame:
    """Open allocations keep their counters only in a minute's first poll, by the cursor's `polled_at`."""
    if now_at // MINUTE_MS != cursor.get("polled_at", 0) // MINUTE_MS:
        return jobs
    counters = pl.col([resource.counter for resource in RESOURCES])
    return jobs.with_columns(pl.when(pl.col("ended_at").is_not_null()).then(counters).name.keep())
