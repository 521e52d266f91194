"""Every poll goes to disk first and to Kafka from there, so an outage or a crash loses nothing."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from jobmeter.producers.collectors import disk
from jobmeter.schemas import codec
from jobmeter.schemas.errors import JobmeterError
from jobmeter.schemas.frames import Kind, Poll
from jobmeter.schemas.topics import Message, Publish


class Spool:
    """A file for each poll. Processes may share the folder: at worst both send a file, which is harmless."""

    def __init__(self, folder: Path, limit_mib: int) -> None:
        self._folder, self._limit_mib = disk.prepare(folder), limit_mib
        self._lock = threading.Lock()

    def put(self, polls: Sequence[Poll]) -> None:
        """Returns once they are on disk. A full spool refuses what is new and keeps what it has."""
        if self.size() >= self._limit_mib << 20:
            raise JobmeterError(
                f"{self._folder} has reached spool_mib ({self._limit_mib}), so polls are not kept. "
                "Bring Kafka back, or raise spool_mib."
            )
        rows = [(poll.kind.name, poll.cluster, value) for poll in polls for value in codec.encode_poll(poll)]
        messages = pl.DataFrame(rows, ["kind", "key", "value"], orient="row")
        with self._lock:
            disk.save(self._folder / f"{time.time_ns():020}-{os.getpid()}.arrow", messages)

    def send(self, publish: Publish) -> None:
        """Publish what is waiting, oldest first, since a mark vouches for all that came before it."""
        for path in self.waiting():
            if (messages := disk.load(path)) is not None:
                publish(Message(Kind(kind), key, value) for kind, key, value in messages.iter_rows())
                path.unlink(missing_ok=True)

    def waiting(self, older_than_s: int | None = None) -> list[Path]:
        paths = sorted(self._folder.glob("*.arrow"))
        if older_than_s is None:
            return paths
        return [path for path in paths if path.name < f"{time.time_ns() - older_than_s * 10**9:020}"]

    def size(self) -> int:
        """In bytes."""
        size = 0
        for path in self.waiting():
            with suppress(FileNotFoundError):  # sent meanwhile
                size += path.stat().st_size
        return size
