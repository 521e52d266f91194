"""Stops the process when a write to disk fails.

chDB 26 only counts a failed write, where ClickHouse raises. So on a full disk it acknowledges an insert
that it has cut short, and replaces good parts by a damaged merge. Stopping at once is safe: on the next
start it sets damaged parts aside and goes back to those that they were merged from.
"""

import logging
import os
import threading
from pathlib import Path

_FAILURES = "SELECT sum(value) FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"
_WATCH_EVERY_S = 1.0  # well within the time for which merged parts are kept

log = logging.getLogger(__name__)


class WriteGuard:
    """Keeps the engine at `path` open, and watches its merges until closed."""

    def __init__(self, path: Path) -> None:
        import chdb  # a process that only joins never pays for this import

        self.path = path
        self._engine = chdb.connect(str(path))
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def check(self) -> None:
        """Call this before acknowledging a write."""
        with self._lock:
            if int(self._engine.query(_FAILURES, "TabSeparated").bytes()):
                log.error(
                    "A write to %s failed. Nothing is lost: free some disk space and start again.", self.path
                )
                os._exit(1)

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        self.check()
        self._engine.close()

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_EVERY_S):
            self.check()
