"""The order in which versions of a window replace each other."""

from itertools import count

import polars as pl

_WRITES_PER_EPOCH = 2**32


class Revisions:
    """One writer's revisions for one cluster. They all outrank every earlier epoch's."""

    def __init__(self, cluster: str, epoch: int) -> None:
        self.cluster = cluster
        self.epoch = epoch
        self._numbers = count(epoch * _WRITES_PER_EPOCH)

    def take(self) -> int:
        return next(self._numbers)

    def stamp(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(cluster=pl.lit(self.cluster), revision=pl.lit(self.take(), pl.Int64))

    def stamp_windows(self, windows: pl.DataFrame, closed_at: int) -> pl.DataFrame:
        return self.stamp(windows).with_columns(closed=pl.col("start_at") + pl.col("length_ms") <= closed_at)
