"""`jobmeter mail`: one summary, now. It leaves the schedule as it is."""

import uuid
from datetime import date
from pathlib import Path

from jobmeter.console import say
from jobmeter.reports import periods
from jobmeter.reports.cost import Prices
from jobmeter.reports.mail import smtp
from jobmeter.reports.mail.message import compose
from jobmeter.reports.mail.schedule import Series
from jobmeter.reports.settings import Mail
from jobmeter.schemas.clock import now_at
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.text import printable
from jobmeter.services import open_store
from jobmeter.settings import Settings

_UNSET = Mail(host="localhost", sender="jobmeter@localhost")


def mail(settings: Settings, series: Series, day: date | None, file: Path | None) -> None:
    """With `file`, write the message there and send nothing."""
    config = settings.mail or _UNSET
    owners = [one for one in config.owners if (one.vc, one.cluster) == (series.vc, series.cluster)]
    to = config.admins if series.vc is None else list(dict.fromkeys(to for one in owners for to in one.to))
    if not to and not file:
        wanted = "mail.admins" if series.vc is None else "a [[mail.owners]] with exactly this vc and cluster"
        raise JobmeterError(
            f"Nobody is set to get this summary. Add {wanted}, or use --dry-run. See docs/mail.md."
        )
    days = periods.last_complete(series.period, now_at(), settings.timezone)
    days = periods.around(series.period, periods.possible(day, now_at())) if day else days
    request = series.request(days, Prices.of(settings, settings.timezone))
    with open_store(settings) as store:
        message = compose(store, request, config, to or [config.sender], uuid.uuid4().hex, now_at())
    if file:
        file.write_bytes(bytes(message))
        say(f"Wrote {file}, which a mail client can open. Nothing was sent.")
        return
    refusals = smtp.send(config, message, to)
    if reached := [address for address in to if address not in refusals]:
        say(f"Sent to {', '.join(reached)}.")
    if refusals:
        raise JobmeterError(f"Not sent to {', '.join(refusals)}. {printable(next(iter(refusals.values())))}")
