"""The command line. Heavy libraries load only inside the command that needs them."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Context, Option

from jobmeter.cli import history, importing, pipeline, reports, sources, topics
from jobmeter.console import reporting_errors

app = typer.Typer(
    help="Usage accounting for shared compute and GPU clusters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in pipeline, importing, reports, history, sources, topics:
    app.add_typer(group.app)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"jobmeter {version('jobmeter')}")
        raise typer.Exit


@app.callback()
def options(
    context: Context,
    config: Annotated[
        Path | None,
        Option(envvar="JOBMETER_CONFIG", metavar="FILE", help="Settings. Default: ./jobmeter.toml"),
    ] = None,
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    context.obj = config


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that services stop in order
    with reporting_errors():
        app()
