"""Commands that bring history in."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from jobmeter.cli.options import Zone, settings_of

app = Typer()


@app.command("import")
def import_(
    context: Context,
    files: Annotated[list[Path], Argument(metavar="FILE...")],
    format: Annotated[Literal["philly"], Option(help="What the files are.")],
    cluster: Annotated[str | None, Option(metavar="NAME", help="Default: the format's name.")] = None,
    timezone: Zone = None,
    via_kafka: Annotated[
        bool, Option("--via-kafka", help="Publish the events instead of storing them.")
    ] = False,
) -> None:
    """Import history from files. Importing the same again changes nothing."""
    from jobmeter.commands.importing import import_files

    settings = settings_of(context)
    import_files(settings, files, cluster or format, timezone or settings.timezone, via_kafka)
