"""Opening the store: a ClickHouse server if one is named, or else the embedded one."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

import clickhouse_connect
from clickhouse_connect.driver.exceptions import DatabaseError, OperationalError
from pydantic import ValidationError

from jobmeter.embedded.clickhouse import Engine, open_clickhouse
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.policy import Retention
from jobmeter.settings import Settings
from jobmeter.sinks import policies
from jobmeter.sinks.migrate import migrate
from jobmeter.sinks.store import Store

DEFAULT_DATABASE = "jobmeter"
ANSWER_WITHIN_S = 15  # the first question; later queries may take minutes

log = logging.getLogger(__name__)


@contextmanager
def open_store(settings: Settings, serve: bool = False) -> Iterator[Store]:
    """The store, migrated. With `serve`, other commands can use an embedded one meanwhile."""
    with ExitStack() as stack:
        url = urlsplit(settings.clickhouse or "")
        database = unquote(url.path.strip("/")) or DEFAULT_DATABASE
        if settings.clickhouse:
            place, fix = (
                f"ClickHouse at {url.netloc.rpartition('@')[2]}",
                "Check JOBMETER_CLICKHOUSE and the server.",
            )
            password = settings.clickhouse_password or unquote(url.password or "")
            server = partial(
                clickhouse_connect.get_client,
                dsn=url._replace(path="").geturl(),
                interface=url.scheme,
                password=password,
                ca_cert=settings.clickhouse_ca and str(settings.clickhouse_ca),
                compress=False,
                autogenerate_session_id=False,
            )
            connect, confirm_write = Engine(server)
        else:
            place, fix = f"the store in {settings.data_dir}", "If `jobmeter run` has just stopped, try again."
            connect, confirm_write = stack.enter_context(open_clickhouse(settings.data_dir, serve))
        impatient = {"send_receive_timeout": ANSWER_WITHIN_S, "query_retries": 0}
        try:
            with closing(connect(**impatient if settings.clickhouse else {})) as client:
                if not client.command("EXISTS DATABASE {name:Identifier}", {"name": database}):
                    client.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", {"name": database})
            store = stack.enter_context(closing(Store(partial(connect, database=database), confirm_write)))
            migrate(store)
            yield store
        except OperationalError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                fix = "Its certificate is not trusted for that name. Check the host name and clickhouse_ca."
            raise JobmeterError(f"Cannot reach {place}. {fix}") from error
        except DatabaseError as error:
            if "NOT_ENOUGH_SPACE" in str(error) or os.strerror(errno.ENOSPC) in str(error):
                raise JobmeterError(
                    f"The disk is full for {place}. Free some space, and try again."
                ) from error
            raise JobmeterError(
                f"An error came from {place}: {str(error).splitlines()[0][:400]}\n{fix}"
            ) from error


def wanted_retention(store: Store, settings: Settings) -> Retention:
    """The stored retention, with the tiers that the settings name changed."""
    try:
        stored = policies.current(store).retention
        return Retention(**stored.model_dump() | settings.retention.model_dump(exclude_unset=True))
    except ValidationError as error:
        raise JobmeterError(f"Bad setting retention: {error.errors()[0]['msg']}.") from error


def adopt_policy(store: Store, settings: Settings) -> None:
    """Store the rules and retention that the settings state. Commands that write call this first.

    Settings that say nothing change nothing, and no retention is shortened without being asked.
    """
    changed = "rules" in settings.model_fields_set and policies.amend(store, rules=settings.rules)
    if changed and store.query("SELECT count() FROM job_events").item():
        log.warning("The rules have changed. `jobmeter rebuild` applies them to the past.")
    stored, wanted = policies.current(store).retention, wanted_retention(store, settings)
    if shortened := stored.shortened_by(wanted):
        log.warning(
            "The settings shorten retention.%s. Confirm that with `jobmeter retention`.", shortened[0]
        )
    policies.amend(store, retention=wanted.model_copy(update=stored.model_dump(include=set(shortened))))
