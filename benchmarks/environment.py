"""Keeps a benchmark's commands away from any real installation."""

import os


def environment(data_dir):
    own = {name: value for name, value in os.environ.items() if not name.startswith("JOBMETER_")}
    return own | {"JOBMETER_DATA_DIR": str(data_dir)}
