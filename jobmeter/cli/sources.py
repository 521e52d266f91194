"""Commands about the configured sources."""

from typer import Context, Typer

from jobmeter.cli.options import settings_of

app = Typer()


@app.command()
def check(context: Context) -> None:
    """Try each source and service, and say what reports will lack. Stores no records."""
    from jobmeter.commands.check import check

    check(settings_of(context))
