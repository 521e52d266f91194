"""Which job a table's row is, where its key `ID@SUBMISSION` does not settle that.

The tasks of an array may all have one key. They are numbered `KEY`, `KEY#2` and so on. Two files may
each hold some of them, so a task first looks for itself among the stored ones:

    stored   KEY 10:00-11:00    KEY#2 10:00-running
    file     10:00-12:00 is KEY#2, which has now ended;  10:30-11:30 is new, and becomes KEY#3
"""

import polars as pl

from jobmeter.schemas.units import MINUTE_MS

_TIMES = ["started_at", "ended_at"]
_TRAITS = [*_TIMES, "finished_at", "name", "user", "gpu_milli", "cpu_milli", "memory_mib"]
_OVER = pl.col("finished_at").is_not_null()
_WAITING = ~_OVER & pl.col("started_at").is_null()
_ANY = pl.lit(True)
# A task that ran before others were seen waiting is none of those. A scheduler's database may lag a little.
_LATER = (pl.col("started_at") >= pl.col("waited_at") - 10 * MINUTE_MS).fill_null(True)
# From the surest likeness to the loosest: what must agree, which rows may match, and which stored tasks.
_LIKENESSES = [
    (_TRAITS, _ANY, _ANY),
    ([*_TIMES, "finished_at"], _ANY, _ANY),
    (["started_at"], _OVER, ~_OVER),
    (["started_at"], ~_OVER, _OVER),
    ([], _LATER, _WAITING),
    ([], _WAITING, _ANY),
]


def tell_apart(records: pl.DataFrame, stored: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Give each task its own ids, and list their places. Both tables must have all rows of their keys."""
    rows = records.with_row_index("row").select("row", *_TRAITS, key="job_id")
    known = (
        stored.with_columns(key=pl.col("job_id").str.replace(r"#\d+$", ""))
        .join(rows, on="key", how="semi")
        .sort(_OVER, ~_WAITING, "observed_at")
        .unique("job_id", keep="last")
        .select(
            "key",
            *_TRAITS,
            waited_at=pl.when(_WAITING).then("observed_at"),
            number=pl.col("job_id").str.extract(r"#(\d{1,9})$").cast(pl.Int64).fill_null(1),
        )
    )
    rows = rows.join(_arrays(rows, known), on="key", how="semi")
    if rows.is_empty():
        return records, rows["row"]
    so_far = known.group_by("key").agg(pl.col("waited_at").min(), highest=pl.col("number").max())
    rows = rows.join(so_far, on="key", how="left").sort("key", *_TRAITS, "row")
    known = known.sort("key", *_TRAITS, "number")
    numbered = []
    for traits, which_rows, which_known in _LIKENESSES:
        on = ["key", *traits]
        turn = pl.int_range(pl.len()).over(on)
        ours = rows.filter(which_rows).with_columns(turn=turn)
        theirs = known.filter(which_known).with_columns(turn=turn)
        pairs = ours.join(theirs, on=[*on, "turn"], nulls_equal=True).select("row", "key", "number")
        rows = rows.join(pairs, on="row", how="anti", maintain_order="left")
        known = known.join(pairs, on=["key", "number"], how="anti", maintain_order="left")
        numbered.append(pairs)
    fresh = rows.select(
        "row", "key", number=pl.col("highest").fill_null(0) + pl.int_range(1, pl.len() + 1).over("key")
    )
    tasks = pl.concat([*numbered, fresh])
    suffixes = tasks.filter(pl.col("number") > 1).select("row", suffix=pl.format("#{}", "number"))
    ids = pl.col("job_id", "allocation_id")
    return (
        records.with_row_index("row")
        .join(suffixes, on="row", how="left", maintain_order="left")
        .with_columns(pl.when(ids != "").then(ids + pl.col("suffix").fill_null("")).otherwise(ids))
        .drop("row", "suffix")
    ), tasks["row"]


def _arrays(rows: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """The keys whose rows cannot all be one job, repeated or seen at different stages."""
    shared = pl.concat([rows, known], how="diagonal").filter(pl.col("key").is_duplicated())

    def several(column: pl.Expr) -> pl.Expr:
        return column.min().ne_missing(column.max())

    in_file = pl.col("row").is_not_null()
    verdicts = shared.group_by("key").agg(
        array=several(pl.col("started_at"))
        | several(pl.when(in_file).then("finished_at"))
        | several(pl.when(in_file).then("name"))
        | (pl.col("number").max() > 1)
    )
    return verdicts.filter("array")
