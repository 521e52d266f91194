"""Whose usage it is: a job record's VC and user, and the allocation that a sample belongs to."""

from collections.abc import Sequence

import polars as pl

from jobmeter.schemas.intervals import END, START, clip, split
from jobmeter.schemas.policy import PLACEHOLDER, Rule
from jobmeter.schemas.units import MINUTE_MS, QUARTER_MS, UNASSIGNED, Span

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


def assign(summaries: pl.DataFrame, tenures: pl.DataFrame, span: Span) -> pl.DataFrame:
    """Give sample summaries a job and an owner: whoever held their key for most of that quarter hour."""
    holder, window = [*OWNER, "job_id"], pl.col("window_at")
    keys = summaries.select(pl.col("sample_key").unique()).with_row_index("key")
    holders = tenures.join(keys, on="sample_key").sort(holder).with_row_index("tenure")  # the last wins a tie
    claims = holders.select("key", "tenure", START, END, since=START, until=END)
    held_ms = pl.min_horizontal("until", window + QUARTER_MS) - pl.max_horizontal("since", window)
    # Whole numbers throughout: grouping and joining on text takes several times as long.
    best = (
        split(clip(reach(claims), span), QUARTER_MS)
        .select(slot=_slot(pl.col("key")), claim=held_ms * 2**32 + pl.col("tenure"))
        .group_by("slot")
        .max()
    )
    key = pl.col("sample_key").cast(pl.Enum(keys["sample_key"])).to_physical()
    won = summaries.select(slot=_slot(key)).join(best, on="slot", how="left", maintain_order="left")
    return summaries.hstack(holders.select(pl.col(holder).gather(won["claim"] % 2**32))).with_columns(
        pl.col("vc", "user").fill_null(UNASSIGNED), pl.col("gpu_model", "job_id").fill_null("")
    )


def _slot(key: pl.Expr) -> pl.Expr:
    """One number for a key in a quarter hour."""
    return pl.col("window_at") // QUARTER_MS * 2**32 + key
