"""Opening the store: a ClickHouse server if one is named, or else the embedded one."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

import clickhouse_connect
from clickhouse_connect.driver.exceptions import DatabaseError, OperationalError

from jobmeter.embedded.clickhouse import Connect, open_clickhouse
from jobmeter.schemas.errors import JobmeterError
from jobmeter.settings import Settings
from jobmeter.sinks.migrate import migrate
from jobmeter.sinks.store import Store

DEFAULT_DATABASE = "jobmeter"


@contextmanager
def open_store(settings: Settings, serve: bool = False) -> Iterator[Store]:
    """The store, migrated. With `serve`, other commands can use an embedded one meanwhile."""
    with ExitStack() as stack:
        url = urlsplit(settings.clickhouse or "")
        database = unquote(url.path.strip("/")) or DEFAULT_DATABASE
        connect: Connect
        if settings.clickhouse:
            place, fix = (
                f"ClickHouse at {url.netloc.rpartition('@')[2]}",
                "Check JOBMETER_CLICKHOUSE and the server.",
            )
            password = settings.clickhouse_password or unquote(url.password or "")
            connect = partial(
                clickhouse_connect.get_client,
                dsn=url._replace(path="").geturl(),
                interface=url.scheme,
                password=password,
                compress=False,
                autogenerate_session_id=False,
            )
        else:
            place, fix = f"the store in {settings.data_dir}", "If `jobmeter run` has just stopped, try again."
            connect = stack.enter_context(open_clickhouse(settings.data_dir, serve))
        try:
            with closing(connect()) as client:
                if not client.command("EXISTS DATABASE {name:Identifier}", {"name": database}):
                    client.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", {"name": database})
            store = stack.enter_context(closing(Store(partial(connect, database=database))))
            migrate(store)
            yield store
        except OperationalError as error:
            raise JobmeterError(f"Cannot reach {place}. {fix}") from error
        except DatabaseError as error:
            raise JobmeterError(
                f"An error came from {place}: {str(error).splitlines()[0][:400]}\n{fix}"
            ) from error
