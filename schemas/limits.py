"""What a record must satisfy to be counted. The importers, the stream worker and the sink all ask here."""

import polars as pl

from jobmeter.schemas.frames import JOBS, SAMPLES, Kind
from jobmeter.schemas.units import DAY_MS

EARLIEST_AT = 315_532_800_000  # 1980-01-01
CLOCK_SKEW_MS = DAY_MS
MAX_JOB_MS = 3660 * DAY_MS
MAX_SAMPLE_MS = 31 * DAY_MS
MAX_AMOUNT = 2**31  # 2 million GPUs or cores, or 2 PiB
MAX_COUNTER = 2**62
MAX_TEXT_BYTES = 1024
MAX_LABELS = 64
MAX_FRAME_RECORDS = 100_000

_PLACED_TIMES = ["submitted_at", "started_at", "ended_at", "finished_at"]
# The first and last moments at which a job record can put anything into a window.
FIRST_AT = pl.min_horizontal(*_PLACED_TIMES, "observed_at")
LAST_AT = pl.max_horizontal(
    *_PLACED_TIMES, pl.when(pl.coalesce("ended_at", "finished_at").is_null()).then("observed_at")
)


def refuse(kind: Kind, records: pl.DataFrame, now: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split records into the usable and the refused, which gain a `reason`."""
    faults = _field_faults(kind, now) | _record_faults(kind)
    faulty = records.select(pl.any_horizontal(faults.values()).fill_null(False)).to_series()
    if not faulty.any():
        return records, records.clear().with_columns(reason=pl.lit(""))
    return records.filter(~faulty), records.filter(faulty).with_columns(reason=first_reason(faults))


def first_reason(faults: dict[str, pl.Expr]) -> pl.Expr:
    return pl.coalesce(pl.when(fault).then(pl.lit(reason)) for reason, fault in faults.items())


def time_faults(name: str, now: pl.Expr) -> dict[str, pl.Expr]:
    return {
        f"{name} is before 1980": pl.col(name) < EARLIEST_AT,
        f"{name} is more than a day in the future": pl.col(name) > now + CLOCK_SKEW_MS,
    }


def text_faults(name: str) -> dict[str, pl.Expr]:
    return {f"{name} is longer than {MAX_TEXT_BYTES} bytes": pl.col(name).str.len_bytes() > MAX_TEXT_BYTES}


def _field_faults(kind: Kind, now: pl.Expr) -> dict[str, pl.Expr]:
    faults: dict[str, pl.Expr] = {}
    for field in kind.fields:
        name, column = field["name"], pl.col(field["name"])
        if field.get("default", "") is not None:
            faults[f"{name} is missing"] = column.is_null()
        if name.endswith("_at") or name == "since":
            faults |= time_faults(name, now)
        elif field["type"] == "string":
            faults |= text_faults(name)
        elif kind.columns[name] == pl.Int64:
            most = MAX_COUNTER if "counter" in name else MAX_AMOUNT
            faults |= {f"{name} is negative": column < 0, f"{name} is above {most}": column > most}
    return faults


def _record_faults(kind: Kind) -> dict[str, pl.Expr]:
    col = pl.col
    if kind == JOBS:
        return {
            "job_id is empty": col("job_id") == "",
            "started_at needs an allocation_id": col("started_at").is_not_null()
            & (col("allocation_id") == ""),
            "outcome needs finished_at": col("outcome").is_not_null() & col("finished_at").is_null(),
            "it ends before it starts": pl.coalesce("ended_at", "finished_at") < col("started_at"),
            "it finishes before it is submitted": col("finished_at") < col("submitted_at"),
            "it spans more than ten years": LAST_AT - FIRST_AT > MAX_JOB_MS,
            f"a label is longer than {MAX_TEXT_BYTES} bytes": (
                col("labels").list.eval(pl.element().str.len_bytes()).list.max() > MAX_TEXT_BYTES
            ),
            f"it has more than {MAX_LABELS} labels": col("labels").list.len() > MAX_LABELS,
        }
    if kind == SAMPLES:
        return {
            "end_at is not after start_at": col("end_at") <= col("start_at"),
            "it spans more than 31 days": col("end_at") - col("start_at") > MAX_SAMPLE_MS,
        }
    return {"a quota needs a vc": (col("kind") == "quota") & (col("vc") == "")}
