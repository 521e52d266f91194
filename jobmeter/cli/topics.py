"""Commands for subscribers, Grafana and the live page."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from jobmeter.cli.options import Zone, settings_of

app = Typer()

Name = Annotated[list[str] | None, Option(metavar="NAME", help="Show only this one. Repeatable.")]


@app.command()
def tail(
    context: Context,
    topic: Annotated[
        str,
        Argument(metavar="TOPIC", help="jobs, samples, capacity, usage.vc, usage.user, rejected or alerts."),
    ],
    cluster: Name = None,
    vc: Name = None,
    user: Name = None,
    where: Annotated[
        list[str] | None, Option(metavar="FIELD=VALUE", help="Filter by any field. Repeatable.")
    ] = None,
    from_start: Annotated[bool, Option("--from-start", help="Begin with the oldest message kept.")] = False,
    follow: Annotated[
        bool, Option(help="Wait for new messages. --no-follow prints all that is there now, and ends.")
    ] = True,
    format: Annotated[Literal["table", "json"], Option(help="json is one object a line.")] = "table",
    timezone: Zone = None,
) -> None:
    """Print a topic's records as they arrive."""
    from jobmeter.commands.tail import tail

    settings = settings_of(context)
    named = {"cluster": cluster, "vc": vc, "user": user}
    filters = [*(where or []), *(f"{field}={name}" for field, names in named.items() for name in names or [])]
    tail(settings, topic, filters, from_start, follow, format, timezone or settings.timezone)


@app.command()
def schemas(folder: Annotated[Path, Argument(metavar="[FOLDER]")] = Path("jobmeter-schemas")) -> None:
    """Write the topics' Avro schemas to a folder. Default: ./jobmeter-schemas"""
    from jobmeter.commands.definitions import write_schemas

    write_schemas(folder)


@app.command()
def dashboards(folder: Annotated[Path, Argument(metavar="[FOLDER]")] = Path("jobmeter-dashboards")) -> None:
    """Write the Grafana dashboards to a folder. Default: ./jobmeter-dashboards"""
    from jobmeter.commands.definitions import write_dashboards

    write_dashboards(folder)


@app.command()
def page(context: Context) -> None:
    """Print the link that opens the live page of a running `jobmeter run`."""
    from jobmeter.roles.page import current_link

    print(current_link(settings_of(context)))
