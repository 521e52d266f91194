"""Documents as HTML. The report, mail and the live page share these templates."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jobmeter.reports import cells, charts
from jobmeter.reports.document import Document
from jobmeter.schemas.text import printable

environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.globals |= {
    "cell": cells.cell,
    "cells": cells.cells,
    "zip": zip,
    "heading": cells.heading,
    "footing": cells.footing,
    "legend": charts.legend,
}
environment.filters |= {
    "printable": printable,
    "svg": lambda *arguments: Markup(charts.svg(*arguments)),
}


def page(document: Document) -> str:
    """One file that needs no other, and runs no script."""
    return environment.get_template("report.html").render(document=document)
