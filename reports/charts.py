"""Charts, drawn by Matplotlib. Titles and legends are left to the templates, so no user's text comes here."""

import io
import threading
from itertools import cycle
from typing import NamedTuple
from zoneinfo import ZoneInfo

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from jobmeter.reports.document import OTHERS, Chart
from jobmeter.schemas.units import DAY_MS

# Neighbours differ in lightness too, for colour-blind readers and for print.
_AREAS = ("#4477aa", "#44aa99", "#ddcc77", "#cc6677", "#88ccee", "#aa4499", "#999933", "#882255")
_LINES = ("#1c2430", "#b3261e", "#117733")
_GREY = "#c5cbd3"
_SHADE = "#f6d9a8"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jobmeter",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "xtick.color": "#5b6675",
    "ytick.color": "#5b6675",
    "ytick.major.size": 0,
}
_drawing = threading.Lock()  # Matplotlib's settings are global


class Key(NamedTuple):
    label: str
    colour: str
    is_line: bool


def legend(chart: Chart) -> list[Key]:
    areas = zip(chart.areas, cycle(_AREAS))
    keys = [Key(label, _GREY if label == OTHERS else colour, False) for label, colour in areas]
    keys += [Key(label, colour, True) for label, colour in zip(chart.lines, cycle(_LINES))]
    return keys + ([Key("collector gap", _SHADE, False)] if chart.shaded else [])


def svg(chart: Chart, inches: tuple[float, float] = (9.2, 2.4)) -> str:
    """An `<svg>` element, to be put in a page."""
    text = _draw(chart, inches, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text[text.index(b"<svg") :].decode()


def png(chart: Chart) -> bytes:
    return _draw(chart, (6.6, 2.1), format="png", dpi=200, metadata={"Software": None})


def _draw(chart: Chart, inches: tuple[float, float], **output: object) -> bytes:
    with _drawing, matplotlib.rc_context(_STYLE), io.BytesIO() as picture:  # type: ignore[arg-type]
        figure = Figure(figsize=inches)
        margins = 0.6 / inches[0], 0.28 / inches[1]
        _plot(figure.add_axes((*margins, 1 - 1.5 * margins[0], 0.96 - margins[1])), chart)
        figure.savefig(picture, **output)  # type: ignore[arg-type]
        return picture.getvalue()


def _plot(axes: Axes, chart: Chart) -> None:
    edges = np.array(chart.edges) / DAY_MS  # Matplotlib's dates are days since 1970
    keys = iter(legend(chart))
    floor = np.zeros(len(edges) - 1)
    for levels, key in zip(chart.areas.values(), keys, strict=False):
        top = floor + np.array(levels, dtype=float)
        axes.fill_between(
            edges.repeat(2)[1:-1], floor.repeat(2), top.repeat(2), color=key.colour, linewidth=0, zorder=2
        )
        floor = np.where(np.isnan(top), floor, top)
    for levels, key in zip(chart.lines.values(), keys, strict=False):
        line = np.array(levels, dtype=float).repeat(2)
        axes.plot(edges.repeat(2)[1:-1], line, color=key.colour, linewidth=1.1, zorder=3)
    for span in chart.shaded:
        axes.axvspan(span.start_at / DAY_MS, span.end_at / DAY_MS, color=_SHADE, alpha=0.6, lw=0, zorder=2.5)
    zone = ZoneInfo(chart.timezone)
    days = AutoDateLocator(zone, minticks=4, maxticks=12)  # type: ignore[no-untyped-call]
    labels = ["%Y", "%b", "%-d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    firsts = ["", "%b %Y", "%-d %b", "%-d %b", "%H:%M", "%H:%M:%S"]
    axes.xaxis.set_major_locator(days)
    axes.xaxis.set_major_formatter(
        ConciseDateFormatter(days, zone, labels, zero_formats=firsts, show_offset=False)  # type: ignore[no-untyped-call]
    )
    axes.yaxis.set_major_formatter(chart.tick)
    axes.locator_params(axis="y", nbins=5)
    axes.grid(axis="y", color="#e6e9ed", zorder=0)
    axes.set_xlim(edges[0], edges[-1])
    axes.set_ylim(bottom=0)
