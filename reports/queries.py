"""Running the .sql files, in which `$chosen`, `$in_span` and `$fewest_windows` are shared conditions."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from string import Template
from typing import Any, TypeVar

import polars as pl

from jobmeter.sinks.store import Store, sql

T = TypeVar("T")

# One for the process, since a store keeps a connection for each thread that has used it.
_POOL = ThreadPoolExecutor(2, "query")


class Background:
    """Work that runs beside the caller's. A short query is mostly planning, which takes one core."""

    def __init__(self) -> None:
        self.begun: list[Future[Any]] = []

    def start(self, work: Callable[[], T]) -> Future[T]:
        self.begun.append(future := _POOL.submit(work))
        return future


@contextmanager
def background() -> Iterator[Background]:
    """Nothing is still using the store once the block has ended, however it ends."""
    work = Background()
    try:
        yield work
    finally:
        wait([future for future in work.begun if not future.cancel()])


def ask(store: Store, name: str, /, **parameters: Any) -> pl.DataFrame:
    shared = {part: sql(__package__, part).strip() for part in ("chosen", "in_span", "fewest_windows")}
    return store.query(Template(sql(__package__, name)).safe_substitute(shared), **parameters)
