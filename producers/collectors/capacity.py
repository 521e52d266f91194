"""From a cluster's machines to its total and unavailable size."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Machine(NamedTuple):
    in_service: bool
    cpu_milli: int
    memory_mib: int
    gpu_milli: Mapping[str, int]
    """By model."""
    broken_gpu_milli: Mapping[str, int]


def size_rows(machines: Iterable[Machine], now_at: int) -> list[dict[str, Any]]:
    """Rows of one kind add up: CPU and memory are on the row with no GPU model."""
    machines = list(machines)
    down = [machine for machine in machines if not machine.in_service]
    total: Counter[str] = Counter({"": 0})
    unavailable: Counter[str] = Counter()
    for machine in machines:
        total.update(machine.gpu_milli)
        unavailable.update(machine.broken_gpu_milli if machine.in_service else machine.gpu_milli)
    return [
        {
            "kind": kind,
            "gpu_model": model,
            "since": now_at,
            "observed_at": now_at,
            "gpu_milli": gpus[model],
            "cpu_milli": None if model else sum(machine.cpu_milli for machine in counted),
            "memory_mib": None if model else sum(machine.memory_mib for machine in counted),
        }
        for kind, gpus, counted in (("total", total, machines), ("unavailable", unavailable, down))
        for model in total
    ]
