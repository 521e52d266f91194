"""`jobmeter report`."""

from jobmeter.console import say
from jobmeter.reports import render, usage
from jobmeter.schemas.errors import JobmeterError
from jobmeter.services import open_store
from jobmeter.settings import Settings


def report(settings: Settings, request: usage.Request, output: str) -> None:
    if request.first and request.last and request.first > request.last:
        raise JobmeterError(f"--from {request.first} is after --to {request.last}. Swap them.")
    with open_store(settings) as store:
        rows = usage.query(store, request)
        if rows.is_empty():
            stored = usage.stored_days(store, request.timezone)
            say(
                f"No usage in that range. The store holds {stored[0]} to {stored[1]}."
                if stored
                else "The store is empty. Fill it with `jobmeter import` or `jobmeter run`."
            )
    if output == "csv":
        render.csv(rows)
    elif output == "json":
        render.json_list(rows)
    elif rows.height:
        render.table(rows, request, "Usage")
