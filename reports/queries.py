"""Running the .sql files, in which `$chosen` and `$in_span` stand for the two conditions that most share."""

from string import Template
from typing import Any

import polars as pl

from jobmeter.sinks.store import Store, sql


def ask(store: Store, name: str, /, **parameters: Any) -> pl.DataFrame:
    shared = {part: sql(__package__, part).strip() for part in ("chosen", "in_span")}
    return store.query(Template(sql(__package__, name)).safe_substitute(shared), **parameters)
