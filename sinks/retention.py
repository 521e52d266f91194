"""Deleting what is past its retention, without changing a figure.

One cluster's day of raw samples goes through three stages, with a pause between them for
work in progress to finish:

    SEALED       new samples for the day are refused
    SUMMARISED   its summaries have been made afresh, and now stand in for it
    DROPPED      the raw samples are gone
"""

from collections.abc import Callable

import polars as pl

from jobmeter.schemas.clock import now_at
from jobmeter.schemas.intervals import END, START
from jobmeter.schemas.limits import first_reason
from jobmeter.schemas.units import DAY_MS, MINUTE_MS, QUARTER_MS, Span, floor_to
from jobmeter.sinks import policies
from jobmeter.sinks.store import Store, portions, sql

SEALED, SUMMARISED, DROPPED = 1, 2, 3
PAUSE_MS = 10 * MINUTE_MS

_EXPIRED = "this day's samples have been summarised and have expired, so more cannot be merged with them"


def days(store: Store, cluster: str, stage: int) -> list[int]:
    """The starts of the days that have reached `stage`."""
    expiries = store.query(sql(__package__, "expiries"))
    return expiries.filter(pl.col("stage") >= stage, cluster=cluster)["day_at"].sort().to_list()


def refuse_expired(store: Store, cluster: str, samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split samples into the usable and those that touch a sealed day, which gain a `reason`."""
    recent = samples.select((START >= now_at() - DAY_MS).all()).item()  # too young to be sealed
    sealed = pl.lit(pl.Series([] if recent else days(store, cluster, SEALED), dtype=pl.Int64))
    touches = sealed.search_sorted(START - DAY_MS, side="right") < sealed.search_sorted(END)
    marked = samples.with_columns(reason=first_reason({_EXPIRED: touches}))
    return marked.filter(pl.col("reason").is_null()).drop("reason"), marked.drop_nulls("reason")


def expire(store: Store, at: int, summarise: Callable[[str, Span], None]) -> None:
    """Do what is due at the time `at`. `summarise` recomputes a cluster's span from its raw events."""
    retention = policies.current(store).retention

    def cutoff_at(kept_days: int | None) -> int:
        return floor_to(at - kept_days * DAY_MS, DAY_MS) if kept_days else 0

    def reach(stage: int, cluster: str, day_at: int) -> None:
        store.insert(
            "expiries",
            pl.DataFrame([{"cluster": cluster, "day_at": day_at, "stage": stage, "reached_at": at}]),
        )

    for cluster, day_at, stage, reached_at in store.query(sql(__package__, "expiries")).iter_rows():
        if stage < DROPPED and at >= reached_at + PAUSE_MS:
            if stage == SEALED:
                summarise(cluster, Span(day_at, day_at + DAY_MS))
            else:
                store.command(sql(__package__, "drop_samples"), cluster=cluster, day=day_at // DAY_MS)
            reach(stage + 1, cluster, day_at)
    due = store.query(sql(__package__, "samples_due"), before_at=at - retention.samples_days * DAY_MS)
    for cluster, day_at in due.iter_rows():
        reach(SEALED, cluster, day_at)

    samples_at = cutoff_at(retention.samples_days)
    if store.query("SELECT count() FROM rejections WHERE received_at < {at:Int64}", at=samples_at).item():
        store.command("DELETE FROM rejections WHERE received_at < {at:Int64}", at=samples_at)

    jobs_at, summaries_at, quarters_at = map(
        cutoff_at, (retention.jobs_days, retention.sample_summaries_days, retention.quarter_windows_days)
    )
    frozen_before_at = max(policies.current(store).frozen_before_at, jobs_at, summaries_at, quarters_at)
    policies.amend(store, frozen_before_at=frozen_before_at)
    for table in "user_windows", "vc_windows":
        _drop_windows(store, table, MINUTE_MS, cutoff_at(retention.minute_windows_days + 1))
        for length_ms in DAY_MS, QUARTER_MS:
            _drop_windows(store, table, length_ms, quarters_at)
    for length_ms in DAY_MS, QUARTER_MS:
        _drop_windows(store, "allocation_windows", length_ms, summaries_at)
    if jobs_at:
        _delete_jobs(store, jobs_at - DAY_MS)  # a job's last moments can claim samples in the next day


def _delete_jobs(store: Store, before_at: int) -> None:
    """By name, because chDB cannot run a subquery in a deletion."""
    for (cluster,), due in store.query(sql(__package__, "jobs_due"), before_at=before_at).group_by("cluster"):
        for job_ids in portions(due["job_id"].to_list()):
            for table in "job_states", "job_events":
                store.command(sql(__package__, "delete_jobs"), table=table, cluster=cluster, job_ids=job_ids)


def _drop_windows(store: Store, table: str, length_ms: int, before_at: int) -> None:
    """Minutes go a day at a time, and longer windows a month at a time."""
    due = store.query(sql(__package__, "windows_due"), table=table, length_ms=length_ms, before_at=before_at)
    for partition in due["partition"]:
        store.command(sql(__package__, "drop_windows"), table=table, length_ms=length_ms, partition=partition)
