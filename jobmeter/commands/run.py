"""`jobmeter run`: the roles, until stopped."""

import logging
import time
from collections.abc import Sequence

from jobmeter.console import say
from jobmeter.pipeline import open_pipeline
from jobmeter.roles import ROLES, stop_signal, wanted
from jobmeter.schemas.errors import JobmeterError
from jobmeter.settings import Settings

RESTART_AFTER_S = 3

log = logging.getLogger(__name__)


def run(settings: Settings, only: Sequence[str]) -> None:
    if unknown := set(only) - set(ROLES):
        raise JobmeterError(f"There is no role {min(unknown)!r}. Choose from {', '.join(ROLES)}.")
    roles = list(dict.fromkeys(only)) or wanted(settings)
    with open_pipeline(settings, roles) as pipeline:
        stopping = stop_signal()
        kafka = pipeline.kafka.connection["bootstrap.servers"]
        if not settings.kafka:
            kafka += f" (clients' settings: {settings.data_dir / 'kafka' / 'client.properties'})"
        say(f"Kafka: {kafka}\nRunning {', '.join(roles)}. Stop with Ctrl-C.")
        started_s = dict.fromkeys(pipeline.children, time.monotonic())
        while not stopping.wait(0.2):
            for child in pipeline.children:
                if (code := child.exit_code()) is not None and time.monotonic() > started_s[
                    child
                ] + RESTART_AFTER_S:
                    log.warning("%s stopped with status %d. Starting it again.", child.name, code)
                    child.stop()
                    child.start()
                    started_s[child] = time.monotonic()
