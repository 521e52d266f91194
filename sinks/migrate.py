"""Numbered migrations. Every statement can be run twice, so an interrupted migration is simply run again."""

from importlib.resources import files

import polars as pl

from jobmeter.schemas.errors import JobmeterError
from jobmeter.sinks.store import Store, sql


def migrations() -> dict[int, str]:
    scripts = (files(__package__) / "migrations").iterdir()
    return dict(sorted((int(script.name.partition("_")[0]), script.read_text()) for script in scripts))


def migrate(store: Store) -> None:
    """Bring the store up to date. One that already is needs only the right to read."""
    if not store.query("EXISTS TABLE migrations").item():
        store.command(sql(__package__, "create_migrations"))
    applied = set(store.query("SELECT number FROM migrations")["number"])
    known = migrations()
    if unknown := applied - known.keys():
        raise JobmeterError(
            f"This store was written by a newer jobmeter (migration {max(unknown)}; this one knows "
            f"{max(known)}). Upgrade jobmeter."
        )
    for number, script in known.items():
        if number not in applied:
            for statement in filter(str.strip, script.split(";\n")):
                store.command(statement)
            store.insert("migrations", pl.DataFrame({"number": [number]}))
