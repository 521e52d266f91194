"""Rows as CSV or JSON, and documents in every format. Users' text stays text in each."""

import json

import polars as pl
import polars.selectors as cs

from jobmeter.reports.document import Document

DECIMALS = 9

MEDIA_TYPES = {
    "csv": "text/csv",
    "json": "application/json",
    "html": "text/html",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def csv(rows: pl.DataFrame) -> bytes:
    # A spreadsheet would run a cell that begins like a formula.
    inert = rows.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
    return _with_iso_times(inert).write_csv(float_precision=DECIMALS, float_scientific=False).encode()


def json_list(rows: pl.DataFrame) -> bytes:
    return _json(_records(rows))


def as_file(document: Document, output: str) -> bytes:
    """The whole document. As JSON, it is an object with a list of rows for each section."""
    if output == "html":
        from jobmeter.reports.markup import page

        return page(document).encode()
    if output == "xlsx":
        from jobmeter.reports.workbook import workbook

        return workbook(document)
    if output == "json":
        sections = {section.name: _records(section.rows) for section in document.sections}
        return _json({"title": document.title, "notes": document.file_notes, **sections})
    from jobmeter.reports.terminal import as_text

    return as_text(document).encode()


def _records(rows: pl.DataFrame) -> list[dict[str, object]]:
    """Money is a string, which no reader rounds."""
    plain = rows.with_columns(cs.float().round(DECIMALS), (cs.decimal() | cs.date()).cast(pl.String))
    return _with_iso_times(plain).to_dicts()


def _with_iso_times(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(cs.datetime().dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"))


def _json(value: object) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"
