"""Microsoft's Philly trace: `cluster_job_log`, a JSON list of jobs with their attempts.

A job's key is its `jobid`, and an allocation's is that with the attempt's start time.
"""

import json
from pathlib import Path
from typing import Any

import polars as pl

from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import JOBS

_OUTCOMES = {"pass": "succeeded", "failed": "failed", "killed": "cancelled"}
_TIMES = ["submitted_at", "started_at", "ended_at"]
_COLUMNS = dict.fromkeys(["job_id", "vc", "user", "status", *_TIMES], pl.String) | {
    "gpus": pl.Int64,
    "last": pl.Boolean,
}


def read(path: Path, timezone: str) -> pl.DataFrame:
    """One record for each attempt, and one for each job that had none."""
    try:
        rows = [row for job in json.loads(path.read_bytes()) for row in _attempts(job)]
        table = pl.DataFrame(rows, schema=_COLUMNS, orient="row")
        table = table.with_columns(
            pl.col(_TIMES)
            .replace("None", None)
            .str.to_datetime("%Y-%m-%d %H:%M:%S")
            .dt.replace_time_zone(timezone, ambiguous="earliest")
            .dt.epoch("ms")
        )
    except (ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise JobmeterError(
            f"{path} is not a Philly job log ({str(error).splitlines()[0]}). Check --format."
        ) from error
    outcome = pl.col("status").str.to_lowercase().replace_strict(_OUTCOMES, default=None)
    started, ended, last = pl.col("started_at"), pl.col("ended_at"), pl.col("last")
    # A last attempt with no end was still running when the trace stopped.
    finished_at = pl.when(last & (started.is_null() | ended.is_not_null())).then(pl.max_horizontal(_TIMES))
    return JOBS.complete(
        table.with_columns(
            allocation_id=pl.format("{}@{}", "job_id", started).fill_null(""),
            event=pl.when(ended.is_null() & started.is_not_null())
            .then(pl.lit("started"))
            .otherwise(pl.lit("finished")),
            observed_at=pl.max_horizontal(_TIMES),
            finished_at=finished_at,
            outcome=pl.when(finished_at.is_not_null()).then(outcome),
            allocation_outcome=pl.when(ended.is_not_null()).then(
                pl.when(last).then(outcome).otherwise(pl.lit("failed"))
            ),
            gpu_milli=pl.col("gpus") * 1000,
        )
    )


def _attempts(job: dict[str, Any]) -> list[tuple[Any, ...]]:
    about = job["jobid"], job["vc"], job["user"], job["status"], job["submitted_time"]
    attempts = job["attempts"] or [{"start_time": None, "end_time": None, "detail": []}]
    return [
        (
            *about,
            run["start_time"],
            run["end_time"],
            sum(len(host["gpus"]) for host in run["detail"]),
            run is attempts[-1],
        )
        for run in attempts
    ]
