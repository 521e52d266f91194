"""From samples, with repeats and overlaps, to each sample key's use in each window."""

import polars as pl

from jobmeter.schemas.intervals import END, START, clip, split
from jobmeter.schemas.units import MEASURED, QUARTER_MS, RESOURCES, Span, floor_to

IDLE_BELOW_PERCENT = 5

_VALUES = [
    *(resource.sampled("used") for resource in MEASURED),
    *(resource.sampled("reserved") for resource in RESOURCES),
]
COLUMNS = ["sample_key", "task", "device", "start_at", "end_at", *_VALUES]
TOTALS = [
    *(resource.total("used") for resource in MEASURED),
    *(resource.total(what) for resource in RESOURCES for what in ("covered", "idle")),
]


def bearing_on(samples: pl.DataFrame, at: int) -> pl.DataFrame:
    """The samples that matter from `at` onwards: those that last beyond it, and any that cut them short."""
    return samples.filter(floor_to(at, QUARTER_MS) < END, START.filter(at < END).min() <= START)


def summarise(samples: pl.DataFrame, span: Span, length_ms: int) -> pl.DataFrame:
    """Total the samples by `sample_key` and `window_at`, for the windows in `span`.

    Within a quarter hour, a sample ends where the next one of the same task, device and measure starts:

        first collector    [0────10)[10────20)
        second collector        [5────15)          count as [0,5) [5,10) [10,20)
    """
    whole_quarters = Span(floor_to(span.start_at, QUARTER_MS), span.end_at)
    series = samples.select(
        "sample_key",
        START,
        END,
        *_VALUES,
        series=pl.struct("sample_key", "task", "device").hash(),
    )
    ordered = _in_order(split(clip(series, whole_quarters), QUARTER_MS))
    ordered = ordered.select(
        "sample_key",
        START,
        END,
        *_VALUES,
        **{resource.name: _ends(resource.sampled("used")) for resource in MEASURED},
    )
    parts = split(clip(ordered, span), length_ms)

    totals = {}
    for resource in MEASURED:
        used = pl.col(resource.sampled("used"))
        length = (pl.min_horizontal(END, resource.name) - START).clip(lower_bound=0)
        totals[resource.total("used")] = used * length
        if resource in RESOURCES:
            reserved = pl.col(resource.sampled("reserved"))
            idle = used * 100 < reserved * IDLE_BELOW_PERCENT
            totals[resource.total("covered")] = reserved * length * used.is_not_null()
            totals[resource.total("idle")] = reserved * length * idle
    summaries = parts.select("sample_key", "window_at", **totals).group_by("sample_key", "window_at").sum()
    return summaries.select("sample_key", "window_at", *TOTALS).filter(pl.any_horizontal(pl.col(TOTALS) > 0))


def _in_order(parts: pl.DataFrame) -> pl.DataFrame:
    """Sort by quarter, series and start. Of samples that start together, the last is the one that counts."""
    parts = parts.with_columns(series=pl.col("series") ^ pl.col("window_at").hash())
    order = ["series", "start_at"]
    ordered = parts.sort(order)
    if ordered.select(pl.all_horizontal(pl.col(order) == pl.col(order).shift()).any()).item():
        return parts.sort(*order, "end_at", *_VALUES)
    return ordered


def _ends(measure: str) -> pl.Expr:
    """Where the next sample of this measure takes over, or null if none does."""

    def following(column: str) -> pl.Expr:
        return pl.when(pl.col(measure).is_not_null()).then(column).shift(-1).backward_fill()

    return pl.when(following("series") == pl.col("series")).then(following("start_at"))
