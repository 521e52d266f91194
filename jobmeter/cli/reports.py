"""Commands that show usage and jobs, close months and send summaries."""

from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Context, Option, Typer

from jobmeter.cli.options import From, To, Zone, settings_of

app = Typer()

Cluster = Annotated[str | None, Option(metavar="NAME", help="Only this cluster.")]
Vc = Annotated[str | None, Option(metavar="NAME", help="Only this VC.")]
User = Annotated[str | None, Option(metavar="NAME", help="Only this user.")]
State = StrEnum("State", "waiting running succeeded failed cancelled ended")
Sort = Literal[
    "submitted",
    "started",
    "finished",
    "wait_seconds",
    "scheduling_seconds",
    "allocations",
    "gpu_hours",
    "cpu_hours",
    "memory_gib_hours",
    "job_id",
    "name",
    "vc",
    "user",
    "state",
]


def _month(text: str) -> date:
    try:
        if 1980 <= (month := date.fromisoformat(f"{text}-01")).year < 2100:
            return month
    except ValueError:
        pass
    raise BadParameter(f"{text!r} is not a month from 1980 to 2099. Write it as YYYY-MM.")


@app.command()
def report(
    context: Context,
    period: Annotated[
        Literal["day", "week", "month", "all"] | None, Option(help="Default: month. Weeks begin on Monday.")
    ] = None,
    first: From = None,
    last: To = None,
    latest: Annotated[bool, Option("--last", help="The last complete period.")] = False,
    by: Annotated[Literal["vc", "user", "vc,user"], Option(help="What each period's rows are.")] = "vc",
    cluster: Cluster = None,
    vc: Vc = None,
    user: User = None,
    top: Annotated[
        int | None, Option(min=1, max=10**9, metavar="N", help="Keep the first N of a ranking.")
    ] = None,
    rank: Annotated[str | None, Option(metavar="MEASURE", help="A CSV column. Default: gpu_hours.")] = None,
    timezone: Zone = None,
    as_billed: Annotated[bool, Option("--as-billed", help="Show closed months' statements.")] = False,
    format: Annotated[
        Literal["table", "csv", "json", "html", "xlsx"] | None,
        Option(help="Default: from --output's ending, or table."),
    ] = None,
    section: Annotated[
        str | None, Option(metavar="NAME", help="Only this table of the full report, such as waits.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
) -> None:
    """Show usage, top users, waits, waste and cost. With no options: the latest month that has data."""
    from jobmeter.commands import report
    from jobmeter.reports.cost import Prices
    from jobmeter.reports.usage import Request

    settings = settings_of(context)
    request = Request(
        period or "month",
        tuple(by.split(",")),
        first,
        last,
        timezone or settings.timezone,
        cluster,
        vc,
        user,
        top,
        rank,
        Prices.of(settings, settings.timezone),
    )
    target = report.Target.of(format, output, section, top)
    request = report.dated(request, latest)
    if as_billed:
        report.as_billed(settings, request, target)
    else:
        report.report(settings, request, target, newest=period is None)


@app.command()
def close(
    context: Context,
    month: Annotated[date, Argument(parser=_month, metavar="MONTH", help="As YYYY-MM.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Show the statement, and store nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Close it though data or rates are missing.")] = False,
) -> None:
    """Store a month's statement, which then never changes."""
    from jobmeter.commands.close import close

    close(settings_of(context), month, dry_run, force)


@app.command()
def jobs(
    context: Context,
    first: From = None,
    last: To = None,
    cluster: Cluster = None,
    vc: Vc = None,
    user: User = None,
    state: Annotated[list[State] | None, Option(help="Only these states. Repeat it for several.")] = None,
    name: Annotated[str, Option(metavar="TEXT", help="Only jobs with this in their name or id.")] = "",
    sort: Annotated[
        Sort, Option(metavar="COLUMN", help="Such as submitted, wait_seconds, gpu_hours or user.")
    ] = "submitted",
    reverse: Annotated[bool, Option("--reverse", help="Oldest or smallest first; names from Z.")] = False,
    top: Annotated[
        int | None, Option(min=1, max=10**9, metavar="N", help="Default: 30 in a table, or else all.")
    ] = None,
    timezone: Zone = None,
    format: Annotated[Literal["table", "csv", "json"], Option()] = "table",
) -> None:
    """List jobs. With dates: those that were waiting or running on any of those days."""
    from jobmeter.commands.jobs import list_jobs
    from jobmeter.reports.jobs import Search
    from jobmeter.reports.usage import Request

    settings = settings_of(context)
    zone = timezone or settings.timezone
    request = Request(first=first, last=last, timezone=zone, cluster=cluster, vc=vc, user=user, top=top)
    list_jobs(settings, request, Search([one.value for one in state or ()], name, sort, reverse), format)


@app.command()
def job(
    context: Context,
    job_id: Annotated[str, Argument(metavar="ID", help="A job's id, or enough of its id or name.")],
    cluster: Cluster = None,
    timezone: Zone = None,
    format: Annotated[Literal["table", "json", "html"], Option()] = "table",
) -> None:
    """Show a job's timeline, allocations and tasks."""
    from jobmeter.commands.jobs import show_job
    from jobmeter.reports.usage import Request

    settings = settings_of(context)
    show_job(settings, Request(timezone=timezone or settings.timezone, cluster=cluster), job_id, format)


@app.command()
def mail(
    context: Context,
    period: Annotated[Literal["day", "week", "month"], Option()] = "day",
    day: Annotated[
        date | None,
        Option(
            "--date",
            parser=date.fromisoformat,
            metavar="DATE",
            help="A day in the period. Default: the last complete one.",
        ),
    ] = None,
    vc: Annotated[
        str | None, Option(metavar="NAME", help="This VC's mail to its owners, not the admins'.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Write the message to summary.eml, and send nothing.")
    ] = False,
    cluster: Cluster = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A dry run, written here.")
    ] = None,
) -> None:
    """Send one summary now. `run` sends them on schedule."""
    from jobmeter.commands.mail import mail
    from jobmeter.reports.mail.schedule import Series

    file = output or (Path("summary.eml") if dry_run else None)
    mail(settings_of(context), Series(period, cluster, vc), day, file)
