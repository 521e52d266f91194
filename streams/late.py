"""The late path: windows recomputed from stored events, by the same kernel as live ones."""

import logging
from collections.abc import Collection, Iterator
from itertools import groupby

import polars as pl

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.intervals import END, START, split
from jobmeter.schemas.topics import EVERYTHING, Position
from jobmeter.schemas.units import DAY_MS, MINUTE_MS, QUARTER_MS, Span, floor_to
from jobmeter.streams.kernel import jobs, samples
from jobmeter.streams.kernel.attribution import LEAD_MS, TRAIL_MS
from jobmeter.streams.kernel.intervals import spans, stack
from jobmeter.streams.kernel.windows import Windows, roll_up
from jobmeter.streams.ports import History, Windowing
from jobmeter.streams.revisions import Revisions

BLOCK_MS = 7 * DAY_MS
CHUNK_SAMPLES = 2_000_000
SAMPLES_A_JOB = 40  # in memory, with the rows that it gives
SAMPLES_A_SUMMARY = 12

log = logging.getLogger(__name__)


def blocks(quarter_starts: Collection[int]) -> list[list[int]]:
    """Group quarter hours into the units in which they are marked dirty and settled."""
    return [list(block) for _, block in groupby(sorted(quarter_starts), lambda at: at // BLOCK_MS)]


def chunks(history: History, cluster: str, block: Collection[int]) -> Iterator[Span]:
    """Cover a block's quarter hours with spans that each fit in memory."""
    policy = history.policy()
    block = [at for at in block if at >= policy.frozen_before_at]
    if not block:
        return
    whole = Span(min(block), max(block) + QUARTER_MS)
    minutes = whole.end_at > policy.minutes_from(now_at())
    loads = _loads(history.event_counts(cluster, whole), MINUTE_MS if minutes else QUARTER_MS)
    # With few events a long span costs little more than a short one, so fill the holes.
    wanted = block if sum(loads.values()) > CHUNK_SAMPLES // 10 else range(*whole, QUARTER_MS)
    for span in spans(wanted, DAY_MS if minutes else BLOCK_MS):
        start_at, load = span.start_at, 0
        for at in range(*span, QUARTER_MS):
            if load > CHUNK_SAMPLES:
                yield Span(start_at, at)
                start_at, load = at, 0
            load += loads.get(at, 0)
        yield Span(start_at, span.end_at)


def _loads(counts: pl.DataFrame, length_ms: int) -> dict[int, int]:
    """The memory that each quarter hour takes to compute, in samples: its events, and its window rows."""
    jobs, owners = pl.col("jobs"), counts.select(pl.col("owners").max()).item()
    spread = pl.col("samples") + pl.col("sampled_ms") * SAMPLES_A_SUMMARY // length_ms
    throughout = counts.select(START, END, jobs, load=spread * QUARTER_MS // (END - START))
    once = counts.select(END, start_at=END - QUARTER_MS, jobs=jobs * 0, load=jobs * SAMPLES_A_JOB)
    levels = stack(pl.concat([throughout, once], how="diagonal"), [], ["jobs", "load"])
    load = pl.col("load") + jobs.clip(upper_bound=owners) * (QUARTER_MS // length_ms)
    return dict(split(levels, QUARTER_MS).select("window_at", load).iter_rows())


def recompute(
    history: History,
    cluster: str,
    span: Span,
    upto: tuple[Position, Position] = (EVERYTHING, EVERYTHING),
) -> tuple[Windows, pl.DataFrame]:
    """The windows of `span`, and the jobs that begin in it. `upto` is for job records, then samples."""
    policy = history.policy()
    resolved = jobs.resolve(history.jobs_in(cluster, within_reach(span), upto[0]), policy.rules_for(cluster))
    # Raw samples are read first: if they vanish meanwhile, their day already shows as expired.
    raw = history.samples_in(cluster, span, upto[1])
    expired_days, summarised = history.summaries_in(cluster, span)
    minutes = span.end_at > policy.minutes_from(now_at()) and not expired_days
    fresh = samples.summarise(raw, span, MINUTE_MS if minutes else QUARTER_MS)
    expired = (pl.col("window_at") // DAY_MS * DAY_MS).is_in(expired_days)
    summaries = pl.concat([fresh.filter(~expired), summarised.select(fresh.columns)])
    begun = resolved.jobs.filter(pl.col("first_at").is_between(*span, closed="left"))["job_id"]
    described = jobs.describe(resolved.where(pl.col("job_id").is_in(begun.implode())))
    return roll_up(resolved, summaries, span, minutes=minutes), described


def within_reach(span: Span) -> Span:
    """Where an allocation must lie to claim samples in `span`."""
    return Span(span.start_at - TRAIL_MS - 1, span.end_at + LEAD_MS)


def write_directly(
    history: History, cluster: str, quarter_starts: set[int], windowing: Windowing
) -> Iterator[float]:
    """Bring stored rollups up to date without a pipeline, yielding the share done after each step.

    The quarters stay marked, so the cluster's stream worker, now or when it next runs, takes back
    the lead with a newer epoch and publishes them to subscribers.
    """
    if min(quarter_starts) < history.policy().frozen_before_at:
        log.warning(
            "Some of this time is older than the retention of jobs or summaries, and is left as it was."
        )
    epoch, _ = history.claim(cluster)
    closed_at = now_at() - windowing.grace_ms
    floor_at = floor_to(min(max(quarter_starts) + QUARTER_MS, closed_at), QUARTER_MS)
    dirty = blocks(quarter_starts)
    history.mark_dirty(cluster, dirty, epoch)
    history.save_floor(cluster, floor_at)
    revisions = Revisions(cluster, epoch)
    for done, block in enumerate(dirty, 1):
        for span in chunks(history, cluster, block):
            windows, described = recompute(history, cluster, span)
            history.save("job_states", revisions.stamp(described))
            for name, table in windows._asdict().items():
                history.save(f"{name}_windows", revisions.stamp_windows(table, closed_at))
        yield done / len(dirty)
    history.await_saves()
