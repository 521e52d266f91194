"""How a column is headed and its values are written for people. Its name decides."""

from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from jobmeter.reports.document import Section
from jobmeter.schemas.text import printable

_HEADINGS = {
    "vc": "VC",
    "job_id": "Job",
    "allocation_id": "Allocation",
    "gpu_model": "GPU model",
    "gpus": "GPUs",
    "cpus": "Cores",
    "memory_gib": "GiB",
    "gpu_peak": "Peak GPUs",
    "gpu_hours": "GPU-h",
    "cpu_hours": "Core-h",
    "memory_gib_hours": "GiB-h",
    "gpu_hours_idle": "Idle GPU-h",
    "cpu_hours_idle": "Idle core-h",
    "gpu_hours_failed": "Failed GPU-h",
    "cpu_hours_failed": "Failed core-h",
    "gpu_efficiency": "GPU eff.",
    "cpu_efficiency": "CPU eff.",
    "memory_efficiency": "Memory eff.",
    "gpu_quota_share": "Of quota",
    "cpu_quota_share": "Of quota",
    "wait_seconds": "Wait",
    "wait_median_seconds": "Wait median",
    "wait_p95_seconds": "Wait p95",
    "wait_longest_seconds": "Wait longest",
    "scheduling_median_seconds": "Sched. median",
    "scheduling_p95_seconds": "Sched. p95",
    "scheduling_longest_seconds": "Sched. longest",
    "seconds": "Lasted",
    "mean_used": "Used",
    "mean_reserved": "Reserved",
    "hour_of": "An hour of",
    "hours_held": "Held",
    "hours_used": "Used",
    "hours_idle": "Idle",
    "idle_share": "Share",
    "failed_share": "Share",
    "gpu_hours_in_service": "GPU-h in service",
    "cpu_hours_in_service": "Core-h in service",
    "own_share": "Own",
    "allocation_share": "Alloc.",
    "unallocated_share": "Unallocated",
}
_SHARES = ("share", "efficiency", "coverage")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def heading(name: str) -> str:
    words = name.removeprefix("jobs_").removesuffix("_seconds").replace("_", " ").capitalize()
    return _HEADINGS.get(name) or words.replace("Gpu", "GPU").replace("Cpu", "CPU").replace("gib", "GiB")


def is_share(name: str) -> bool:
    return name.endswith((*_SHARES, "change"))


def cell(name: str, value: Any, timezone: str = "UTC") -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value.astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, Decimal):
        return f"{value.quantize(Decimal('0.01'), ROUND_HALF_UP):z,}"
    if not isinstance(value, int | float):
        return printable(value)
    if name.endswith("change"):
        return f"{value + 1:,.0f}\N{MULTIPLICATION SIGN}" if value >= 9 else f"{value:+z.0%}"
    if is_share(name):
        return "<1%" if 0 < value <= 0.005 else f"{value:z.0%}"
    if name.endswith("seconds"):
        return duration(value)
    if "hours" in name:
        return f"{value:z,.2f}" if name.startswith(("gpu", "hours")) else f"{value:z,.1f}"
    return f"{value:z,.2f}".rstrip("0").rstrip(".")


def cells(section: Section, timezone: str) -> list[list[str]]:
    """Each shown column's visible cells. A value that repeats is written once."""
    columns = []
    for name in section.columns:
        values = section.visible[name].to_list()
        texts = {value: cell(name, value, timezone) for value in set(values)}
        columns.append(list(map(texts.__getitem__, values)))
    return columns


def footing(section: Section, name: str) -> str:
    """A column's cell in the row of totals."""
    if section.total and name in section.total:
        return cell(name, section.total[name])
    return "All" if section.total and name == section.columns[0] else ""


def duration(seconds: float) -> str:
    """The two largest units: 45s, 12m 05s, 3d 04h."""
    whole = round(seconds)
    for (unit, size), (lesser, lesser_size) in pairwise(_UNITS):
        if whole >= size:
            return f"{whole // size:,}{unit} {whole % size // lesser_size:02}{lesser}"
    return f"{whole}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
