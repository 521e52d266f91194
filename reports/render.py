"""Rows as a terminal table, CSV or JSON. Users' text stays text in each."""

import json
import sys

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jobmeter.reports.usage import Request

DECIMALS = 9

_HEADINGS = {
    "period": "Period",
    "cluster": "Cluster",
    "vc": "VC",
    "user": "User",
    "jobs_submitted": "Jobs",
    "jobs_failed": "Failed",
    "gpu_hours": "GPU-h",
    "gpu_efficiency": "Busy",
    "cpu_hours": "CPU-h",
    "memory_gib_hours": "GiB-h",
}


def csv(rows: pl.DataFrame) -> None:
    # A spreadsheet would run a cell that begins like a formula.
    inert = rows.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
    sys.stdout.write(inert.write_csv(float_precision=DECIMALS, float_scientific=False))


def json_list(rows: pl.DataFrame) -> None:
    json.dump(
        rows.with_columns(pl.col(pl.Float64).round(DECIMALS)).to_dicts(), sys.stdout, default=str, indent=1
    )
    print()


def table(rows: pl.DataFrame, request: Request, title: str) -> None:
    shown = [name for name in _HEADINGS if name in rows.columns and rows[name].null_count() < rows.height]
    about = [title, request.timezone]
    for name in "cluster", "period":
        if rows[name].n_unique() == 1:
            shown.remove(name)
            about.insert(
                1, ("" if name == "cluster" else f"{request.period} from ") + _cell(name, rows[name][0])
            )
    columns = (
        Column(_HEADINGS[name], justify="right", no_wrap=True)
        if rows[name].dtype.is_numeric()
        else Column(_HEADINGS[name], overflow="fold")
        for name in shown
    )
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows.select(shown).iter_rows(named=True):
        grid.add_row(*(Text(_cell(name, value)) for name, value in row.items()))
    Console().print(Text(" · ".join(about), "bold"), grid)


def _cell(name: str, value: object) -> str:
    if isinstance(value, float):
        return (
            f"{value:.0%}"
            if name.endswith("efficiency")
            else f"{value:,.2f}"
            if name == "gpu_hours"
            else f"{value:,.0f}"
        )
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
