"""`jobmeter run`: the roles, until stopped."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack

from jobmeter.children import Child
from jobmeter.console import log_as
from jobmeter.embedded.folder import is_hosted
from jobmeter.metrics import serving_metrics
from jobmeter.pipeline import open_pipeline, stop_all
from jobmeter.roles import ROLES, spawn, stop_signal, wanted
from jobmeter.schemas.errors import JobmeterError
from jobmeter.settings import Settings

RESTART_AFTER_S = 1.0
RESTART_AT_MOST_AFTER_S = 30.0

log = logging.getLogger("jobmeter.run")


def run(settings: Settings, only: Sequence[str]) -> None:
    """With `only`, a role's failure is this command's, for whatever supervises it. Otherwise it restarts."""
    if unknown := set(only) - set(ROLES):
        raise JobmeterError(f"There is no role {min(unknown)!r}. Choose from {', '.join(ROLES)}.")
    roles = list(dict.fromkeys(only)) or wanted(settings)
    if not (only or settings.kafka) and is_hosted(settings.data_dir / "kafka"):
        raise JobmeterError(
            f"Another jobmeter command runs the pipeline in {settings.data_dir}. Stop it, or let it finish."
        )
    log_as(settings.log_format)
    log.setLevel(logging.INFO)
    with ExitStack() as stack:
        monitor = stack.enter_context(serving_metrics(settings.metrics_address, roles))
        if roles == ["collectors"] and settings.kafka:  # they need no store, and outlast Kafka's absence
            children = [spawn("collectors", settings)]
            stack.callback(stop_all, children)
        else:
            pipeline = stack.enter_context(open_pipeline(settings, roles))
            children = pipeline.children
            monitor.watch(pipeline.store, pipeline.kafka)
            stack.callback(monitor.close)
        stopping = stop_signal()
        if not settings.kafka:
            log.info("Kafka's address and password: %s", settings.data_dir / "kafka" / "client.properties")
        log.info("Running %s. Stop with Ctrl-C.", ", ".join(roles))
        restarts = {child: _Restarts(child) for child in children}
        while not stopping.wait(0.2):
            monitor.stopped = [child.name for child in children if child.exit_code() is not None]
            for child in children:
                if (code := child.exit_code()) is not None:
                    if only:
                        raise JobmeterError(f"{child.name} stopped with status {code}.")
                    restarts[child].when_due(code)


class _Restarts:
    """Restarts a child at once, and ever more slowly while it keeps failing."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._started_s = time.monotonic()
        self._wait_s = RESTART_AFTER_S

    def when_due(self, code: int) -> None:
        age_s = time.monotonic() - self._started_s
        if age_s >= self._wait_s:
            see = f" Its log is {self._child.log.name}." if self._child.log else ""
            log.warning("%s stopped with status %d. Starting it again.%s", self._child.name, code, see)
            self._child.stop()
            self._child.start()
            self._started_s = time.monotonic()
            lasted = age_s > 2 * RESTART_AT_MOST_AFTER_S
            self._wait_s = RESTART_AFTER_S if lasted else min(2 * self._wait_s, RESTART_AT_MOST_AFTER_S)
