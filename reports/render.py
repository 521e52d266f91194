"""Rows as CSV or JSON, and documents in every format. Users' text stays text in each."""

import json
from collections.abc import Iterator
from itertools import chain

import polars as pl
import polars.selectors as cs

from jobmeter.reports.document import Document

DECIMALS = 9
ROWS_AT_ONCE = 20_000

MEDIA_TYPES = {
    "csv": "text/csv",
    "json": "application/json",
    "html": "text/html",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def as_rows(rows: pl.DataFrame, output: str) -> Iterator[bytes]:
    """CSV or a JSON list, in pieces, so that millions of rows are never all in memory as text."""
    return _csv(rows) if output == "csv" else chain(_json_list(rows), [b"\n"])


def as_file(document: Document, output: str) -> bytes:
    """The whole document. As JSON, it is an object with a list of rows for each section."""
    if output == "html":
        from jobmeter.reports.markup import page

        return page(document).encode()
    if output == "xlsx":
        from jobmeter.reports.workbook import workbook

        return workbook(document)
    if output == "json":
        members = {"title": [_json(document.title)], "notes": [_json(document.notes)]}
        members |= {section.name: list(_json_list(section.rows)) for section in document.sections}
        lines = (b"".join([_json(name), b": ", *pieces]) for name, pieces in members.items())
        return b"{\n" + b",\n".join(lines) + b"\n}\n"
    from jobmeter.reports.terminal import as_text

    return as_text(document).encode()


def _csv(rows: pl.DataFrame) -> Iterator[bytes]:
    # A spreadsheet would run a cell that begins like a formula.
    inert = pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")
    for first in range(0, max(1, rows.height), ROWS_AT_ONCE):
        some = _with_iso_times(rows.slice(first, ROWS_AT_ONCE).with_columns(inert))
        text = some.write_csv(include_header=not first, float_precision=DECIMALS, float_scientific=False)
        yield text.encode()


def _json_list(rows: pl.DataFrame) -> Iterator[bytes]:
    """A line for each row. Money is a string, which no reader rounds."""
    yield b"["
    for number, some in enumerate(rows.iter_slices(ROWS_AT_ONCE)):
        plain = some.with_columns(cs.float().round(DECIMALS), (cs.decimal() | cs.date()).cast(pl.String))
        lines = _with_iso_times(plain).write_ndjson().encode().removesuffix(b"\n")
        yield (b",\n" if number else b"\n") + lines.replace(b"\n", b",\n")
    yield b"\n]" if rows.height else b"]"


def _with_iso_times(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(cs.datetime().dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"))


def _json(value: object) -> bytes:
    return json.dumps(value).encode()
