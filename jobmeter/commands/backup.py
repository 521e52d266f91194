"""`jobmeter backup` and `restore`."""

import os
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from jobmeter.commands.recomputing import recompute
from jobmeter.commands.terminal import follow
from jobmeter.console import say
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.units import HOUR_MS
from jobmeter.services import open_store
from jobmeter.settings import Settings
from jobmeter.sinks import archive
from jobmeter.sinks.history import StoredHistory
from jobmeter.sinks.store import Store
from jobmeter.streams.kernel.attribution import reach
from jobmeter.streams.kernel.intervals import quarters


def backup(settings: Settings, path: Path) -> None:
    if path.exists():
        raise JobmeterError(f"{path} exists. Choose a new name, so that no backup is overwritten.")
    draft = path.with_name(f"{path.name}.partial")
    draft.touch(0o600)
    with open_store(settings) as store, draft.open("wb") as file:
        with ZipFile(file, "w") as zipped:
            follow("Backing up", archive.write(store, zipped))
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    say(f"Wrote {path} ({path.stat().st_size / 2**20:,.1f} MiB).")


def restore(settings: Settings, path: Path) -> None:
    try:
        with ZipFile(path) as zipped, open_store(settings) as store:
            began_at = archive.began_at(zipped)
            _require_empty(store, f"restoring_{began_at}")
            follow("Restoring", archive.read(store, zipped))
            # The stream worker may not have reached the newest events when they were copied.
            newest = StoredHistory(store).extents_stored_since(began_at - HOUR_MS)
            for (cluster,), extents in newest.group_by("cluster"):
                recompute(store, settings, cluster, quarters(reach(extents)))
            store.command("DROP VIEW {name:Identifier}", name=f"restoring_{began_at}")
    except (BadZipFile, KeyError) as error:
        raise JobmeterError(
            f"{path} is not a whole jobmeter backup ({error}). Use a file from `jobmeter backup`."
        ) from error
    say(f"Restored {path}.")


def _require_empty(store: Store, marker: str) -> None:
    """An interrupted restore leaves a view called `marker`, and may be run again."""
    if not store.query("EXISTS VIEW {name:Identifier}", name=marker).item():
        if any(archive.tables(store).values()):
            raise JobmeterError("The store is not empty. Restore into a new data folder or database.")
        store.command("CREATE VIEW {name:Identifier} AS SELECT 1", name=marker)
