"""Documents as text, for a terminal or a mail's plain part."""

import io

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jobmeter.reports.cells import cell, footing, heading
from jobmeter.reports.document import Document, Section
from jobmeter.schemas.text import printable

WIDTH = 80
NARROWEST_NAME = 7

_RULED = box.Box("    \n    \n ── \n    \n ── \n ── \n    \n    \n")


def show(document: Document, console: Console | None = None) -> None:
    console = console or Console()
    console.print(
        Text(printable(document.title), "bold"), Text(printable(document.subtitle), "dim"), sep="\n"
    )
    if document.notes:
        console.print("", *(Text(f"! {printable(note)}", "yellow") for note in document.notes), sep="\n")
    if document.figures:
        figures = Table.grid(
            Column(), Column(justify="right", style="bold"), Column(style="dim"), padding=(0, 2)
        )
        for figure in document.figures:
            figures.add_row(*(Text(printable(text)) for text in (figure.label, figure.value, figure.remark)))
        console.print("", figures)
    for section in document.filled:
        console.print()
        if section.title:
            console.print(Text(printable(section.title), "bold"))
        if section.remark:
            console.print(Text(printable(section.remark), "dim"))
        console.print(_table(section, document.timezone, console.width), crop=False)
        if section.rest:
            console.print(Text(section.rest, "dim"))


def as_text(document: Document) -> str:
    text = io.StringIO()
    show(document, Console(file=text, width=WIDTH, color_system=None))
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())


def _table(section: Section, timezone: str, room: int) -> Table:
    names = section.columns
    rows = [[Text(cell(name, row[name], timezone)) for name in names] for row in section.visible]
    footer = [footing(section, name) for name in names]
    widths = [
        max(*map(len, heading(name).split()), len(footer[place]), *(row[place].cell_len for row in rows))
        for place, name in enumerate(names)
    ]
    gap = 2 if sum(widths) + 2 * (len(names) - 1) <= room else 1
    spare = _fit(widths, section, room - gap * (len(names) - 1))
    whole_headings = [max(width, len(heading(name))) for name, width in zip(names, widths, strict=True)]
    if sum(whole_headings) - sum(widths) <= spare:
        widths = whole_headings
    table = Table(
        box=_RULED,
        show_edge=False,
        pad_edge=False,
        padding=(0, gap - 1, 0, 0),
        show_footer=bool(section.total),
        width=sum(widths) + gap * (len(names) - 1),
    )
    for name, width, total in zip(names, widths, footer, strict=True):
        side = "right" if section.is_number(name) else "left"
        table.add_column(heading(name), total, justify=side, width=width, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*row)
    return table


def _fit(widths: list[int], section: Section, room: int) -> int:
    """Wrap times, then fold the widest names, but never a number. Returns the room that is left."""
    types = [section.rows.schema[name] for name in section.columns]
    for place, dtype in enumerate(types):
        if dtype == pl.Datetime and sum(widths) > room:
            widths[place] = len("2000-01-01")
    names = [place for place, dtype in enumerate(types) if dtype == pl.String]
    while (
        names and sum(widths) > room and widths[widest := max(names, key=widths.__getitem__)] > NARROWEST_NAME
    ):
        widths[widest] -= 1
    return room - sum(widths)
