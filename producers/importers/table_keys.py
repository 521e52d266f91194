"""A table's keys. Where they can be, they are the scheduler's, so that either may come first.

A YARN application's id is its key. Any other row starts out as `ID@SUBMISSION`, and `settle` gives it
Slurm's key if it has a numeric id and a user. That key holds only the year of submission, so it goes to one
job: another that reuses the id within the year stays `ID@SUBMISSION`, as do an array's further tasks.
"""

from collections.abc import Callable, Sequence

import polars as pl

from jobmeter.producers import slurm_keys
from jobmeter.producers.collectors.slurm_fields import JOB_ID
from jobmeter.producers.importers.identity import tell_apart
from jobmeter.schemas.units import SECOND_MS

Runs = Callable[[Sequence[str]], pl.DataFrame]
"""Looks up the stored records of some jobs."""

_JOB, _USER, _SUBMITTED = pl.col("job_id"), pl.col("user"), pl.col("submitted_at")
_LOOSE = _JOB.str.contains(r"@\d+(#\d+)?$")
_REQUEUED = pl.col("ended_at").is_not_null() & pl.col("finished_at").is_null()


def first_keys(given_id: pl.Expr, has_attempts: pl.Expr) -> dict[str, pl.Expr]:
    """`job_id` and `allocation_id`, from a row's own `user`, `submitted_at` and `started_at`."""
    application = given_id.str.contains(r"^application_\d+_\d+$")
    started_at = pl.col("started_at")
    return {
        "job_id": pl.when(application)
        .then(given_id)
        .when(has_attempts)
        .then(pl.coalesce(_slurm_key(given_id), given_id))
        .otherwise(_loose_key(given_id)),
        "allocation_id": pl.when(application & ~has_attempts & started_at.is_not_null())
        .then(given_id)
        .otherwise(slurm_keys.run_key(given_id, started_at)),
    }


def settle(records: pl.DataFrame, stored: pl.DataFrame, runs: Runs) -> tuple[pl.DataFrame, int]:
    """The records with their final keys, and how many are tasks. `stored` has those submitted with them."""
    part = pl.col("allocation_id").str.extract(r"^(\d+\+\d+)@")  # of a heterogeneous job
    their_id = pl.coalesce(part, _JOB.str.extract("^([^/@]*)"))
    stored = stored.with_columns(key=_JOB, job_id=pl.when(_LOOSE).then(_JOB).otherwise(_loose_key(their_id)))
    rows, tasks = tell_apart(records.filter(_LOOSE), stored.drop("key"))
    rows = _claim(_recognise(rows, stored), runs)
    return pl.concat([rows.select(records.columns), records.filter(~_LOOSE)]), tasks


def _recognise(rows: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Add the `key` of each job that is stored already, from whatever source, and take its runs' keys."""
    start = pl.col("started_at") // SECOND_MS
    jobs = stored.group_by("job_id").agg(pl.col("key").min())
    runs = stored.group_by("job_id", start=start).agg(pl.col("allocation_id", "sample_key").min())
    rows = rows.with_columns(start=start).update(runs, on=["job_id", "start"])
    return rows.join(jobs, on="job_id", how="left", maintain_order="left")


def _claim(rows: pl.DataFrame, runs: Runs) -> pl.DataFrame:
    """A new job gets Slurm's key unless another submission has it. A requeued run keeps it from nobody."""
    wanted = pl.col("wanted")
    slurm_key = _slurm_key(_JOB.str.extract(r"^(.*)@\d+$"))
    rows = rows.with_columns(wanted=pl.when(pl.col("key").is_null()).then(slurm_key))
    held = runs(rows["wanted"].drop_nulls().unique().sort().to_list()).rename({"job_id": "wanted"})
    same_runs = held.filter(pl.col("allocation_id") != "").select("wanted", "allocation_id", same=True)
    taken = wanted.is_in(held.filter(~_REQUEUED)["wanted"].implode())
    first = pl.when(~_REQUEUED).then(_SUBMITTED).min().over(wanted) == _SUBMITTED
    return (
        rows.join(same_runs.unique(), on=["wanted", "allocation_id"], how="left", maintain_order="left")
        .with_columns(entitled=pl.col("same") | _REQUEUED | (first & ~taken))
        .with_columns(
            job_id=pl.coalesce("key", pl.when(pl.col("entitled").any().over(_JOB)).then(wanted), _JOB)
        )
    )


def _loose_key(given_id: pl.Expr) -> pl.Expr:
    return pl.format("{}@{}", given_id, _SUBMITTED // SECOND_MS)


def _slurm_key(given_id: pl.Expr) -> pl.Expr:
    """Null for a row that cannot be Slurm's, or lacks a part of its key."""
    fits = given_id.str.contains(f"^{JOB_ID}$") & (_USER != "")
    return pl.when(fits).then(slurm_keys.job_key(given_id, _USER, _SUBMITTED))
