"""Commands that run the pipeline."""

from typing import Annotated

from typer import Context, Option, Typer

from jobmeter.cli.options import settings_of

app = Typer()


@app.command()
def demo(context: Context) -> None:
    """Run a simulated cluster through the whole pipeline, and report on it."""
    from jobmeter.commands.demo import demo

    demo(settings_of(context))


@app.command()
def run(
    context: Context,
    only: Annotated[list[str] | None, Option(metavar="ROLE", help="Run just this role. Repeatable.")] = None,
) -> None:
    """Run the pipeline until stopped."""
    from jobmeter.commands.run import run

    run(settings_of(context), only or [])
