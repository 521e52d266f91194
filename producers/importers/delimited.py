"""Delimited text as people save it, and tables with a header somewhere near their top."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import polars as pl
import pyarrow as pa

from jobmeter.producers.importers.reading import InputFile

DELIMITERS = (",", ";", "\t", "|")
HEADER_WITHIN = 50  # lines
MAX_QUOTED_LINES = 200

# What tools and people put between rows: nothing, a rule or a count.
_FILLER = r"(?i)^[\s\x1a`+=-]*$|^\(\d+ rows?( affected)?\)$"
IS_TOTAL = pl.col("cells").list.join("\n").str.contains(r"(?im)^\s*(grand |sub)?(totals?|sum)\b")
"""True for a row that calls itself a total. It is one only if it is no record either."""

_ROWS = pl.Schema({"line": pl.Int64(), "cells": pl.List(pl.String), "reason": pl.String()})

Score = Callable[[Sequence[str]], int]
"""How many of a row's cells are column names that the reader knows."""


def plain(name: str) -> str:
    """A column's name without letter case, spaces or punctuation: `Job ID` and `job_id` are `jobid`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def delimiter_of(file: InputFile, score: Score) -> str:
    """The delimiter under which some early line looks most like a header."""
    with file.text() as text:
        top = text.read(1 << 16).split("\n")[:HEADER_WITHIN]
    return max(DELIMITERS, key=lambda mark: max((score(row), len(row)) for row in _each(top, mark)))


def rows(file: InputFile, delimiter: str) -> Iterator[pl.DataFrame]:
    """Blocks of `line`, `cells` and `reason`, with CSV's quoting. A row has the line on which it begins."""
    waiting: pl.DataFrame | None = None
    for block in file.lines():
        lines = block if waiting is None else pl.concat([waiting, block])
        if lines["text"].str.contains('"', literal=True).any():
            found, used = _unquote(lines, delimiter, lines.height - MAX_QUOTED_LINES)
            waiting = lines.slice(used)
            if waiting.height == lines.height:
                continue
            yield found
        else:
            waiting = None
            yield lines.select(
                "line", cells=pl.col("text").str.split(delimiter), reason=pl.lit(None, pl.String)
            )
    if waiting is not None and waiting.height:
        yield _unquote(waiting, delimiter, waiting.height)[0]


def under_header(blocks: Iterable[pl.DataFrame], score: Score) -> tuple[list[str], Iterator[pl.DataFrame]]:
    """Find the header among blocks of rows. Gives its names, and the rows below it but for blank ones.

    Comments go too, and repeats of the header. A row with cells beyond the header's
    gains a reason, and so does one that stops short.
    """
    blocks = iter(blocks)
    first = pl.DataFrame(schema=_ROWS)
    while first.height < 2 * MAX_QUOTED_LINES and (block := next(blocks, None)) is not None:
        first = pl.concat([first, block])
    top = [[(cell or "").strip() for cell in row] for row in first["cells"].head(HEADER_WITHIN).to_list()]
    if not any(map(any, top)):
        return [], iter([])
    at = max(range(len(top)), key=lambda index: (score(top[index]), sum(map(bool, top[index]))))
    header = top[at]
    while header and not header[-1]:
        header.pop()
    return header, (_tidy(block, header) for block in chain([first.slice(at + 1)], blocks))


def cell(index: int) -> pl.Expr:
    return pl.col("cells").list.get(index, null_on_oob=True).str.strip_chars()


def _tidy(block: pl.DataFrame, header: list[str]) -> pl.DataFrame:
    cells, width = pl.col("cells"), len(header)
    named = [index for index, name in enumerate(header) if name][:2]
    repeat = pl.all_horizontal(cell(at).str.strip_prefix("\ufeff") == header[at] for at in named)
    comment = (cells.list.len() < width) & cell(0).str.starts_with("#").fill_null(False)
    blank = cells.list.join("").str.contains(_FILLER) | comment
    block = block.filter(pl.col("reason").is_not_null() | ~(blank | repeat.fill_null(False)))
    count = cells.list.len()
    spilt = cells.list.slice(width).list.join("").str.strip_chars() != ""
    uneven = pl.format("it has {} cells where the header has {}", count, pl.lit(width))
    return block.with_columns(reason=pl.coalesce("reason", pl.when(spilt | (count < width)).then(uneven)))


def _each(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    return (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)


def _unquote(lines: pl.DataFrame, delimiter: str, until: int) -> tuple[pl.DataFrame, int]:
    """The rows that begin in the first `until` lines, and how many lines they take.

    A quote that never closes costs its own line, not those that follow.
    """
    texts, first = (lines["text"] + "\n").to_list(), lines["line"][0]
    found: list[tuple[int, list[str], str | None]] = []
    at = 0

    def following(start: int) -> Iterator[str]:
        for index in range(start, len(texts)):
            if index - at >= MAX_QUOTED_LINES:
                return
            yield texts[index]

    while at < until:
        start = at
        reader = csv.reader(following(start), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            while at < until:
                found.append((first + at, next(reader), None))
                at = start + reader.line_num
        except csv.Error:
            found.append((first + at, [], "it has a quotation mark that does not close its cell"))
            at += 1
    return rows_of(found), at


def rows_of(found: Sequence[tuple[int, list[str], str | None]]) -> pl.DataFrame:
    """Each row's `line`, `cells` and `reason`. Arrow builds the lists many times faster than Polars."""
    numbers, cells, reasons = zip(*found, strict=True) if found else ((), (), ())
    columns = {"line": numbers, "cells": pa.array(cells, pa.list_(pa.string())), "reason": reasons}
    return pl.DataFrame(columns, _ROWS)
