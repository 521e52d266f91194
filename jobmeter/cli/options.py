"""Options that several commands share."""

from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Context, Option

if TYPE_CHECKING:
    from jobmeter.settings import Settings


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a day. Write it as YYYY-MM-DD.") from None


def _zone(name: str) -> str:
    from jobmeter.settings import check_timezone

    try:
        return check_timezone(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


From = Annotated[date | None, Option("--from", parser=_day, metavar="DATE", help="The first day, included.")]
To = Annotated[date | None, Option("--to", parser=_day, metavar="DATE", help="The last day, included.")]
Zone = Annotated[
    str | None, Option(parser=_zone, metavar="TZ", help="An IANA time zone. Default: the setting, or UTC.")
]


def settings_of(context: Context) -> "Settings":
    from jobmeter.settings import load

    return load(context.obj)
