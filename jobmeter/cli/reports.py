"""Commands that show usage."""

from typing import Annotated, Literal

from typer import Context, Option, Typer

from jobmeter.cli.options import From, To, Zone, settings_of

app = Typer()


@app.command()
def report(
    context: Context,
    period: Annotated[
        Literal["day", "week", "month", "all"], Option(help="Weeks begin on Monday.")
    ] = "month",
    first: From = None,
    last: To = None,
    by: Annotated[Literal["vc", "user", "vc,user"], Option()] = "vc",
    timezone: Zone = None,
    format: Annotated[Literal["table", "csv", "json"], Option()] = "table",
) -> None:
    """Show usage by period, VC and user."""
    from jobmeter.commands.report import report
    from jobmeter.reports.usage import Request

    settings = settings_of(context)
    report(
        settings, Request(period, tuple(by.split(",")), first, last, timezone or settings.timezone), format
    )
