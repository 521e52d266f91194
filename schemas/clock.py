"""The wall clock, in the records' unit."""

import time


def now_at() -> int:
    return time.time_ns() // 1_000_000
