"""Usage by period, VC and user."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from jobmeter.reports import periods
from jobmeter.schemas.units import CPU, GPU, GPU_MEMORY, HOUR_MS, MEMORY, RESOURCES, Resource
from jobmeter.sinks.store import Store, sql

HOURS = {GPU: "gpu_hours", CPU: "cpu_hours", MEMORY: "memory_gib_hours", GPU_MEMORY: "gpu_memory_gib_hours"}
COUNTS = ["jobs_submitted", "jobs_succeeded", "jobs_failed", "jobs_cancelled"]


@dataclass(frozen=True)
class Request:
    period: str = "day"
    by: tuple[str, ...] = ("vc",)
    first: date | None = None
    last: date | None = None
    timezone: str = "UTC"


def stored_days(store: Store, timezone: str) -> tuple[date, date] | None:
    """The first and last days that hold any usage."""
    first, last, windows = store.query(sql(__package__, "stored_span")).row(0)
    return (periods.day_of(first, timezone), periods.day_of(last, timezone)) if windows else None


def query(store: Store, request: Request) -> pl.DataFrame:
    """A row for each period, cluster and VC or user with any usage or jobs."""
    zone = request.timezone
    stored = stored_days(store, zone) or (date(2000, 1, 1),) * 2
    first, last = max(request.first or stored[0], stored[0]), min(request.last or stored[1], stored[1])
    days = periods.first_days(request.period, first, max(first, last))
    starts = [periods.midnight(day, zone) for day in days]
    totals = store.query(
        sql(__package__, "usage"),
        starts=starts,
        start=periods.midnight(first, zone),
        end=periods.midnight(last + timedelta(1), zone),
        by_vc="vc" in request.by,
        by_user="user" in request.by,
    ).rename(lambda name: re.sub(r"^.*\(|\)|_name$", "", name))
    labels = [request.first or first] if request.period == "all" else days
    period = pl.col("start").replace_strict(starts, labels, return_dtype=pl.Date)
    return totals.select(period.alias("period"), "cluster", *request.by, *COUNTS, **_measures())


def _measures() -> dict[str, pl.Expr]:
    """Hours, with null where nothing was sampled: no sample means unknown, not zero."""

    def hours(resource: Resource, what: str) -> pl.Expr:
        return pl.col(resource.total(what)) / (HOUR_MS * (1024 if resource.unit == "mib" else 1000))

    held = {HOURS[resource]: hours(resource, "held") for resource in RESOURCES}
    used, more = {}, {}
    for resource in RESOURCES:
        in_use, covered = hours(resource, "used"), hours(resource, "covered")
        sampled = pl.when((covered > 0) | (in_use > 0))
        used[f"{HOURS[resource]}_used"] = sampled.then(in_use)
        more[f"{HOURS[resource]}_idle"] = sampled.then(hours(resource, "idle"))
        more[f"{resource.name}_efficiency"] = pl.when(covered > 0).then(in_use / covered)
        more[f"{resource.name}_coverage"] = pl.when(held[HOURS[resource]] > 0).then(
            (covered / held[HOURS[resource]]).clip(upper_bound=1)
        )
    gpu_memory = hours(GPU_MEMORY, "used")
    return held | used | more | {f"{HOURS[GPU_MEMORY]}_used": pl.when(gpu_memory > 0).then(gpu_memory)}
