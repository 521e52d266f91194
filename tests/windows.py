"""A short way to make a usage message."""

import polars as pl

from jobmeter.schemas import codec
from jobmeter.schemas.topics import Message
from jobmeter.schemas.units import MINUTE_MS


def window(kind, start_at, revision, gpus_by_vc):
    """A closed minute of cluster c."""
    blank = {name: "" if dtype == pl.String else 0 for name, dtype in kind.columns.items()}
    records = [blank | {"vc": vc, "gpu_held_milli_ms": n * 1000 * MINUTE_MS} for vc, n in gpus_by_vc.items()]
    frame = {"cluster": "c", "length_ms": MINUTE_MS, "start_at": start_at, "revision": revision}
    frame |= {"closed": True, "cluster_gpu_peak_milli": 0, "records": records}
    [value] = codec.encode(kind, pl.DataFrame([frame], schema=pl.Schema(kind.arrow)))
    return Message(kind, f"c/{MINUTE_MS}/{start_at}", value)
