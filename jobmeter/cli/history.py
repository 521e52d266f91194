"""Commands that look after stored history."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from jobmeter.cli.options import From, To, settings_of

app = Typer()

Cluster = Annotated[str | None, Option(metavar="NAME", help="Only this cluster.")]


@app.command()
def imports(context: Context) -> None:
    """List what has been imported."""
    from jobmeter.commands.rebuild import list_imports

    list_imports(settings_of(context))


@app.command()
def revoke(
    context: Context, source: Annotated[str, Argument(help="As `jobmeter imports` lists it.")]
) -> None:
    """Take an import back."""
    from jobmeter.commands.rebuild import revoke

    revoke(settings_of(context), source)


@app.command()
def rebuild(context: Context, first: From = None, last: To = None, cluster: Cluster = None) -> None:
    """Recompute rollups from raw events, with today's rules."""
    from jobmeter.commands.rebuild import rebuild

    rebuild(settings_of(context), first, last, cluster)


@app.command()
def verify(context: Context, first: From = None, last: To = None, cluster: Cluster = None) -> None:
    """Compare stored rollups with raw events. Exits 1 if they differ."""
    from jobmeter.commands.verify import verify

    verify(settings_of(context), first, last, cluster)


@app.command()
def replay(
    context: Context,
    first: From = None,
    last: To = None,
    speed: Annotated[
        float | None, Option(min=0.001, metavar="N", help="N times real time. Default: as fast as it goes.")
    ] = None,
    prefix: Annotated[
        str | None, Option(metavar="NAME", help="The topics' prefix. Default: the usual one, with -replay.")
    ] = None,
) -> None:
    """Publish stored events again, in order of event time."""
    from jobmeter.commands.replay import replay

    replay(settings_of(context), first, last, speed, prefix)


@app.command()
def retention(
    context: Context, yes: Annotated[bool, Option("--yes", help="Shorten without asking.")] = False
) -> None:
    """Show how long each tier is kept, and apply the settings' changes."""
    from jobmeter.commands.retention import retention

    retention(settings_of(context), yes)


@app.command()
def backup(context: Context, file: Path) -> None:
    """Write everything stored to one new file."""
    from jobmeter.commands.backup import backup

    backup(settings_of(context), file)


@app.command()
def restore(context: Context, file: Path) -> None:
    """Fill an empty store from a backup."""
    from jobmeter.commands.backup import restore

    restore(settings_of(context), file)
