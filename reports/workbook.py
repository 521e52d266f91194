"""Documents as Excel workbooks: a summary sheet, then every row and column of each section."""

import io
from typing import Any

import polars as pl
import polars.selectors as cs
from xlsxwriter import Workbook  # type: ignore[import-untyped]

from jobmeter.reports.cells import is_share
from jobmeter.reports.document import Document, Section
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.text import printable

MAX_ROWS = 2**20 - 1  # Excel's, less the heading
_CUT = "The section {name} has its first {rows:,} rows. `jobmeter report --section {name}` gives them all."


def workbook(document: Document) -> bytes:
    file = io.BytesIO()
    with Workbook(file, {"constant_memory": True}) as book:
        sheet, bold = book.add_worksheet("summary"), book.add_format({"bold": True})
        sheet.set_column(0, 2, 26)
        lines = [
            [document.title],
            [document.subtitle],
            *([note] for note in document.notes),
            *([_CUT.format(name=one.name, rows=one.rows.height)] for one in document.sections if one.is_cut),
            [],
            *([figure.label, figure.value, figure.remark] for figure in document.figures),
        ]
        for row, texts in enumerate(lines):
            for column, text in enumerate(texts):
                sheet.write_string(row, column, printable(text), None if row else bold)
        for section in document.sections:
            if section.rows.height:
                _add_sheet(book, section, document.timezone)
    return file.getvalue()


def _add_sheet(book: Any, section: Section, timezone: str) -> None:
    if section.rows.height > MAX_ROWS:
        raise JobmeterError(
            f"The sheet {section.name} has more rows than Excel can hold. Choose a shorter range, or CSV."
        )
    rows = section.rows.with_columns(cs.datetime().dt.convert_time_zone(timezone).dt.replace_time_zone(None))
    sheet, bold = book.add_worksheet(section.name), book.add_format({"bold": True, "bottom": 1})
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, rows.height, rows.width - 1)
    writers = []
    for place, column in enumerate(rows.iter_columns()):
        style = book.add_format({"num_format": _number_format(column)})
        width = max(len(column.name) + 4, 20 if column.dtype == pl.Datetime else 14)
        sheet.set_column(place, place, width)
        sheet.write_string(0, place, column.name, bold)
        # The plain `write` would take some text for a formula or a link.
        other = sheet.write_number if column.dtype.is_numeric() else sheet.write
        writers.append((place, sheet.write_string if column.dtype == pl.String else other, style))
    for row, values in enumerate(rows.iter_rows(), 1):  # each goes to disk as the next begins
        for (place, write, style), value in zip(writers, values, strict=True):
            if value is not None:
                write(row, place, value, style)


def _number_format(column: pl.Series) -> str:
    if column.dtype.is_temporal():
        return "yyyy-mm-dd hh:mm:ss" if column.dtype == pl.Datetime else "yyyy-mm-dd"
    if column.dtype.is_integer():
        return "#,##0"
    if column.dtype.is_numeric():
        return "0.0%" if is_share(column.name) else "#,##0.00"
    return "@"
