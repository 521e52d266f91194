"""Commands that run the pipeline."""

from typing import Annotated

from typer import Context, Option, Typer

from jobmeter.cli.options import From, To, settings_of

app = Typer()


@app.command()
def demo(
    context: Context,
    serve: Annotated[
        bool, Option("--serve", help="Keep simulating, and serve the live page until Ctrl-C.")
    ] = False,
) -> None:
    """Run a simulated cluster through the whole pipeline, and report on it."""
    from jobmeter.commands.demo import demo

    demo(settings_of(context), serve)


@app.command()
def run(
    context: Context,
    only: Annotated[list[str] | None, Option(metavar="ROLE", help="Run just this role. Repeatable.")] = None,
) -> None:
    """Run the pipeline until stopped."""
    from jobmeter.commands.run import run

    run(settings_of(context), only or [])


@app.command()
def status(context: Context) -> None:
    """Say whether the pipeline is keeping up. Exits 1 if something needs attention."""
    from jobmeter.commands.status import status

    status(settings_of(context))


@app.command()
def rejected(
    context: Context,
    first: From = None,
    last: To = None,
    reason: Annotated[str, Option(metavar="TEXT", help="Only those whose reason holds this.")] = "",
    resend: Annotated[bool, Option("--resend", help="Publish them again, to be judged afresh.")] = False,
) -> None:
    """List the messages that could not be used, by the day they arrived."""
    from jobmeter.commands.rejected import rejected

    rejected(settings_of(context), first, last, reason, resend)
