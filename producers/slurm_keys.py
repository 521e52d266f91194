"""The keys of a Slurm job and of its runs. Every source that knows the job must arrive at the same ones."""

import polars as pl

from jobmeter.schemas.units import SECOND_MS


def year_of(submitted_at: pl.Expr) -> pl.Expr:
    return submitted_at.clip(0, 2**42).cast(pl.Datetime("ms")).dt.year()


def job_key(slurm_id: pl.Expr, user: pl.Expr, submitted_at: pl.Expr) -> pl.Expr:
    """The parts of a heterogeneous job, `7+0` and `7+1`, are one job."""
    return pl.format("{}/{}/{}", slurm_id.str.replace(r"\+\d+$", ""), user, year_of(submitted_at))


def run_key(slurm_id: pl.Expr, started_at: pl.Expr) -> pl.Expr:
    """Empty for a job that has not started."""
    return pl.format("{}@{}", slurm_id, started_at // SECOND_MS).fill_null("")
