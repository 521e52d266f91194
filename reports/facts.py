"""The facts about a range that the full report needs, gathered from the views."""

from dataclasses import dataclass, replace

import polars as pl

from jobmeter.reports import usage
from jobmeter.reports.coverage import END, Coverage, assess
from jobmeter.reports.load import Load, survey
from jobmeter.reports.periods import Days
from jobmeter.reports.queries import ask
from jobmeter.reports.usage import OWNER, Request
from jobmeter.schemas.limits import MAX_JOB_MS
from jobmeter.schemas.units import QUARTER_MS, Span, floor_to
from jobmeter.sinks.store import Store

MOST_MISSING = 0.1  # of the range before: a change from when records had barely begun would mislead


@dataclass(frozen=True)
class Facts:
    request: Request
    days: Days
    coverage: Coverage
    load: Load
    exact: pl.DataFrame
    """Totals by period, cluster, VC, user and GPU model."""
    of_all_users: pl.DataFrame
    """The same, whichever user was asked for."""
    before: pl.DataFrame
    """Totals of the range before, cut short if this one is."""
    peaks: pl.DataFrame
    waits: pl.DataFrame
    unfinished: pl.DataFrame
    idle: pl.DataFrame
    failed: pl.DataFrame


def gather(store: Store, request: Request, now_at: int) -> Facts:
    days = usage.days_of(store, request)
    span = days.span(request.timezone)
    coverage = assess(store, request, span, now_at)
    of_all_users = usage.by_period(store, replace(request, user=None), days, [*OWNER, "gpu_model"])
    given = {**request.filters, **span._asdict(), "covered": coverage.covered}
    # With no collector to stop seeing it, a job stays as it was last reported.
    ends = coverage.clusters.select(
        moments=(END + 1).clip(upper_bound=span.end_at), patience=pl.col("patience_ms").fill_null(MAX_JOB_MS)
    )
    return Facts(
        request,
        days,
        coverage,
        survey(store, request, days, coverage),
        request.narrow(of_all_users),
        of_all_users,
        usage.totals(store, request, _before(days, coverage), OWNER),
        ask(store, "peaks", **given),
        ask(store, "waits", **given),
        ask(store, "unfinished", **given, **ends.to_dict(as_series=False)),
        ask(store, "idle", **given),
        ask(store, "failed", **given),
    )


def _before(days: Days, coverage: Coverage) -> Span:

    span = Span(*(max(at, 0) for at in days.before().span(coverage.timezone)))
    began_at = min(coverage.clusters["first_at"], default=0)
    if began_at - span.start_at > (span.end_at - span.start_at) * MOST_MISSING:
        return Span(span.start_at, span.start_at)
    if coverage.end_at == coverage.span.end_at:
        return span
    elapsed_ms = floor_to(coverage.end_at - coverage.span.start_at + QUARTER_MS // 2, QUARTER_MS)
    return Span(span.start_at, min(span.end_at, span.start_at + elapsed_ms))
