"""What a report says, apart from how it looks. The terminal, HTML, mail and Excel all render this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from jobmeter.schemas.units import Span

OTHERS = "all others"

Levels = Sequence[float | None]


@dataclass(frozen=True)
class Figure:
    """A headline number, as text."""

    label: str
    value: str
    remark: str = ""


@dataclass(frozen=True)
class Chart:
    """Levels that hold from one of `edges` to the next, so each series is one shorter. None is a gap."""

    title: str
    edges: Sequence[int]
    timezone: str
    areas: Mapping[str, Levels]
    """Stacked, the first at the bottom."""
    lines: Mapping[str, Levels] = field(default_factory=dict)
    shaded: Sequence[Span] = ()
    tick: str = "{x:,.10g}"


@dataclass(frozen=True)
class Section:
    """A table. Files hold all of `rows`. People see the `shown` columns of the first `limit`."""

    name: str
    title: str
    rows: pl.DataFrame
    shown: Sequence[str]
    limit: int | None = None
    total: Mapping[str, Any] | None = None
    remark: str = ""
    bar: str | None = None
    """The column that HTML also draws as bars."""
    is_cut: bool = False
    """Whether the store has rows beyond `rows`."""

    @property
    def columns(self) -> list[str]:
        """Those of `shown` that say something."""
        rows = self.rows
        return [
            name for name in dict.fromkeys(self.shown) if name in rows.columns and _says_something(rows[name])
        ]

    @property
    def visible(self) -> pl.DataFrame:
        return self.rows[: self.limit]

    @property
    def rest(self) -> str:
        """What to say of the rows that are not visible."""
        hidden = self.rows.height - self.visible.height
        return "And more." if self.is_cut else f"And {hidden:,} more." if hidden else ""

    def is_number(self, name: str) -> bool:
        return self.rows.schema[name].is_numeric()


def _says_something(column: pl.Series) -> bool:
    return bool((column != "").any()) if column.dtype == pl.String else column.count() > 0


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    timezone: str
    sections: Sequence[Section]
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    """What is missing or may still change."""
    charts: Sequence[Chart] = ()

    @property
    def filled(self) -> list[Section]:
        return [section for section in self.sections if section.rows.height and section.columns]

    def section(self, name: str) -> Section:
        return next(section for section in self.sections if section.name == name)
