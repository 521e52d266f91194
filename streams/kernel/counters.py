"""Held amounts from a scheduler's own cumulative counters."""

import polars as pl

from jobmeter.schemas.intervals import END, START
from jobmeter.schemas.units import RESOURCES, Resource

COLUMNS = [resource.counter for resource in RESOURCES]
IS_READING = pl.any_horizontal(pl.col(COLUMNS).is_not_null())


def rates(readings: pl.DataFrame, resource: Resource) -> pl.DataFrame:
    """Turn readings into intervals of constant amount whose total is exactly the last reading.

    `readings` are in rank order within each `allocation`, and have `read_at` and the allocation's
    `held_from`. A rise of 32 over 10 ms becomes 3 throughout, and 1 more for the first 2 ms.
    """
    count, read_at = pl.col(resource.counter), pl.col("read_at")
    points = (
        readings.select("allocation", "held_from", read_at, count)
        .drop_nulls()
        .with_columns(pl.col("read_at", resource.counter).cum_min(reverse=True).over("allocation"))
        .unique(["allocation", "read_at"], keep="last", maintain_order=True)
    )
    follows = pl.col("allocation") == pl.col("allocation").shift()
    rises = points.select(
        "allocation",
        start_at=pl.when(follows).then(read_at.shift()).otherwise("held_from"),
        end_at=read_at,
        rise=count - pl.when(follows).then(count.shift()).otherwise(0),
    ).filter(START < END)
    rise, length_ms = pl.col("rise"), END - START
    even = rises.with_columns(rise=rise // length_ms)
    remainder = rises.with_columns(end_at=START + rise % length_ms, rise=pl.lit(1, pl.Int64))
    amounts = {other.amount: rise if other == resource else pl.lit(0, pl.Int64) for other in RESOURCES}
    return pl.concat([even, remainder]).select("allocation", START, END, **amounts)
