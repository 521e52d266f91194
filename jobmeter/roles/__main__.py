"""Where `spawn` enters a role's process."""

import json
import os
import sys
from importlib import import_module

from jobmeter.console import reporting_errors
from jobmeter.roles import SETTINGS_VARIABLE
from jobmeter.settings import exactly

with reporting_errors():
    import_module(f"{__package__}.{sys.argv[1]}").run(
        exactly(**json.loads(os.environ.pop(SETTINGS_VARIABLE)))
    )
