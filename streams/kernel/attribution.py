"""Whose usage it is: a job record's VC and user, and the allocation that a sample belongs to."""

import polars as pl

from jobmeter.schemas.units import MINUTE_MS, QUARTER_MS, UNASSIGNED
from jobmeter.streams.kernel.intervals import END, START

OWNER = ["vc", "user", "gpu_model"]

# Samples and scheduler times come from different clocks, so an allocation also claims its near misses.
LEAD_MS = MINUTE_MS
TRAIL_MS = QUARTER_MS


def attribute(records: pl.DataFrame) -> pl.DataFrame:
    """Give each job record its final `vc` and `user`."""
    return records.with_columns(pl.col("vc", "user").replace("", UNASSIGNED))


def reach(intervals: pl.DataFrame) -> pl.DataFrame:
    """Widen allocations' intervals to the time in which they can claim samples."""
    return intervals.with_columns(START - LEAD_MS, END + TRAIL_MS)


def assign(summaries: pl.DataFrame, tenures: pl.DataFrame) -> pl.DataFrame:
    """Give sample summaries a job and an owner: whoever held their key for most of that quarter hour."""
    quarter = pl.col("quarter_at")
    summaries = summaries.with_columns(quarter_at=pl.col("window_at") // QUARTER_MS * QUARTER_MS)
    keys, holder = ["sample_key", "quarter_at"], [*OWNER, "job_id"]
    held_ms = pl.min_horizontal(END, quarter + QUARTER_MS) - pl.max_horizontal(START, quarter)
    holders = (
        summaries.select(keys)
        .unique()
        .join(tenures.select("sample_key", "start_at", "end_at", *holder), on="sample_key")
        .filter(quarter + QUARTER_MS > START - LEAD_MS, quarter < END + TRAIL_MS)
        .sort(held_ms, *holder)
        .unique(keys, keep="last")
        .select(*keys, *holder)
    )
    return summaries.join(holders, on=keys, how="left").with_columns(
        pl.col("vc", "user").fill_null(UNASSIGNED), pl.col("gpu_model", "job_id").fill_null("")
    )
