"""Whose usage it is: a job record's VC and user, and the allocation that a sample belongs to."""

from collections.abc import Sequence

import polars as pl

from jobmeter.schemas.intervals import END, START
from jobmeter.schemas.policy import PLACEHOLDER, Rule
from jobmeter.schemas.units import MINUTE_MS, QUARTER_MS, UNASSIGNED

OWNER = ["vc", "user", "gpu_model"]

# Samples and scheduler times come from different clocks, so an allocation also claims its near misses.
LEAD_MS = MINUTE_MS
TRAIL_MS = QUARTER_MS


def attribute(records: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    """Give each job record its `vc` and `user`: each from the first rule that yields one, or as it came."""
    owner = {}
    for name in "vc", "user":
        ruled = [
            pl.when(_matches(rule)).then(_fill(template))
            for rule in rules
            if (template := getattr(rule, name))
        ]
        owner[name] = pl.coalesce(*ruled, _field(name), pl.lit(UNASSIGNED))
    return records.with_columns(**owner)


def _field(name: str) -> pl.Expr:
    """A record's field or label, null if it is empty."""
    if not name.startswith("labels."):
        return pl.col(name).replace("", None)
    prefix = name.removeprefix("labels.") + "="
    label = pl.col("labels").list.filter(pl.element().str.starts_with(prefix)).list.first()
    return label.str.strip_prefix(prefix).replace("", None)


def _matches(rule: Rule) -> pl.Expr:
    globs = {name: ".*".join(map(pl.escape_regex, glob.split("*"))) for name, glob in rule.when.items()}
    return pl.all_horizontal(
        True, *(_field(name).str.contains(f"(?s)^{glob}$") for name, glob in globs.items())
    )


def _fill(template: str) -> pl.Expr:
    parts = PLACEHOLDER.split(template)  # text, field, text, ...
    return pl.concat_str(_field(part) if index % 2 else pl.lit(part) for index, part in enumerate(parts))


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
