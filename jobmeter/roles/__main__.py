"""Where `spawn` enters a role's process."""

import json
import logging
import os
import sys
from importlib import import_module

from jobmeter.console import log_as, reporting_errors
from jobmeter.roles import SETTINGS_VARIABLE
from jobmeter.schemas.errors import JobmeterError
from jobmeter.settings import exactly

with reporting_errors():
    settings = exactly(**json.loads(os.environ.pop(SETTINGS_VARIABLE)))
    log_as(settings.log_format)
    try:
        import_module(f"{__package__}.{sys.argv[1]}").run(settings)
    except Exception as error:
        logging.getLogger(f"jobmeter.{sys.argv[1]}").error(
            "%s", error, exc_info=not isinstance(error, JobmeterError)
        )
        os._exit(1)  # whatever threads a library has left waiting
