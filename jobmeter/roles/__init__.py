"""The roles, each of which runs in a process of its own.

A role is a module here with `run(settings)`, which returns once the process is told to stop, and
`wanted(settings)`, which says whether a plain `jobmeter run` starts it.
"""

import os
import pkgutil
import signal
import sys
import threading
from importlib import import_module

from jobmeter.children import Child
from jobmeter.settings import Settings

ROLES = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
SETTINGS_VARIABLE = "ROLE_SETTINGS"


def wanted(settings: Settings) -> list[str]:
    return [role for role in ROLES if import_module(f"{__name__}.{role}").wanted(settings)]


def spawn(role: str, settings: Settings) -> Child:
    """Start a role with exactly these settings, whatever the environment says."""
    environment = os.environ | {
        SETTINGS_VARIABLE: settings.model_dump_json(by_alias=True, exclude_unset=True),
        "_RJEM_MALLOC_CONF": "narenas:1",  # Polars' threads then reuse each other's freed memory
    }
    return Child(role, [sys.executable, "-P", "-m", __name__, role], environment)


def stop_signal() -> threading.Event:
    """An event that SIGTERM and Ctrl-C set, in place of ending the process."""
    stopping = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stopping.set())
    return stopping
