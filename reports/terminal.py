"""Documents as text, for a terminal or a mail's plain part."""

import io
from collections.abc import Sequence

import polars as pl
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jobmeter.reports.cells import cells, footing, heading
from jobmeter.reports.document import Document, Section
from jobmeter.schemas.text import printable

WIDTH = 80
NARROWEST_NAME = 7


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
        _show_table(section, document.timezone, console)
        if section.rest:
            console.print(Text(section.rest, "dim"))


def as_text(document: Document) -> str:
    text = io.StringIO()
    show(document, Console(file=text, width=WIDTH, color_system=None))
    return "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())


def _show_table(section: Section, timezone: str, console: Console) -> None:
    """Laid out here, since Rich's tables take half a minute for 100,000 rows."""
    names, room = section.columns, console.width
    columns = cells(section, timezone)
    footer = [footing(section, name) for name in names]
    widths = [
        max(map(cell_len, {*heading(name).split(), total, *texts}))
        for name, total, texts in zip(names, footer, columns, strict=True)
    ]
    gap = 2 if sum(widths) + 2 * (len(names) - 1) <= room else 1
    spare = _fit(widths, section, room - gap * (len(names) - 1))
    whole_headings = [max(width, len(heading(name))) for name, width in zip(names, widths, strict=True)]
    if sum(whole_headings) - sum(widths) <= spare:
        widths = whole_headings
    rights = list(map(section.is_number, names))

    def lines(table: Sequence[Sequence[str]], at_bottom: bool = False) -> str:
        folded = []
        for texts, width, right in zip(table, widths, rights, strict=True):
            known = {text: _folded(text, width, right, console) for text in set(texts)}
            folded.append(map(known.__getitem__, texts))
        return "\n".join(
            (" " * gap).join(line).rstrip()
            for row in zip(*folded, strict=True)
            for line in zip(*_of_one_height(row, widths, at_bottom), strict=True)
        )

    rule = "─" * (sum(widths) + gap * (len(names) - 1))
    console.out(lines([[heading(name)] for name in names], at_bottom=True), style="bold", highlight=False)
    console.file.write(f"{rule}\n{lines(columns)}\n")
    if section.total:
        console.file.write(f"{rule}\n")
        console.out(lines([[total] for total in footer]), style="bold", highlight=False)


def _folded(text: str, width: int, right: bool, console: Console) -> list[str]:
    """The cell's lines, each as wide as its column."""
    lines = [text]
    if cell_len(text) > width:
        lines = [line.plain.rstrip() for line in Text(text).wrap(console, width, overflow="fold")]
    return [pad + line if right else line + pad for line in lines for pad in [" " * (width - cell_len(line))]]


def _of_one_height(row: Sequence[list[str]], widths: list[int], at_bottom: bool) -> Sequence[list[str]]:
    if (height := max(map(len, row))) == 1:
        return row
    blanks = ([" " * width] * (height - len(lines)) for lines, width in zip(row, widths, strict=True))
    return [blank + lines if at_bottom else lines + blank for blank, lines in zip(blanks, row, strict=True)]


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
