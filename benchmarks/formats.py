"""Every kind of import and poll, at two sizes: `python benchmarks/formats.py [WORD ...]`.

Words choose among the cases. An import is a whole command, into a new embedded store.
JOBS sets its larger size.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from environment import environment

LARGE = int(os.environ.get("JOBS", 100_000))
SMALL = 1000
SCRAPE_S, HOURS = 30, 5


class Case(NamedTuple):
    writer: str
    """A function of `histories.py`."""
    format: str = "csv"
    shape: str = "usual"
    options: tuple[str, ...] = ()
    small: bool = True
    """False where the smaller size would show nothing that another case does not."""
    share: float = 1


CASES = {
    "csv, Helios": Case("helios"),
    "csv, again": Case("helios", small=False),
    "csv, taken back": Case("helios", small=False),
    "csv, Acme": Case("acme"),
    "csv, German, --map": Case("german"),
    "csv, all quoted": Case("quoted", small=False),
    "csv, gzip on standard input": Case("gzipped", small=False),
    "csv, one VC has 80%": Case("helios", shape="skewed", small=False),
    "csv, jobs of weeks": Case("helios", shape="long", small=False),
    "csv, jobs of seconds": Case("helios", shape="short", small=False),
    "csv, arrays": Case("helios", shape="arrays", small=False),
    "csv, half bad": Case("damaged", small=False),
    "csv, --via-kafka": Case("helios", options=("--via-kafka",), small=False),
    "xlsx": Case("xlsx"),
    "Parquet": Case("parquet"),
    "quotas": Case("quotas"),
    "sacct": Case("sacct", "sacct"),
    "sacct, line breaks in names": Case("sacct_scripts", "sacct", small=False),
    # Their CPU time is stored for each job and quarter hour.
    "sacct, a fiftieth as many jobs, of weeks": Case("sacct", "sacct", "long", small=False, share=0.02),
    "sacct --json": Case("sacct_json", "sacct"),
    "swf": Case("swf", "swf"),
    "philly": Case("philly", "philly"),
    "yarn": Case("yarn", "yarn"),
    "jsonl": Case("jsonl", "jsonl"),
    "jsonl, half bad": Case("jsonl_damaged", "jsonl", small=False),
    "prometheus": Case("", "prometheus"),
}


def write(case, count, path):
    """Gives the options that the file needs."""
    import histories

    getattr(histories, case.writer)(histories.history(count, case.shape), path)
    return ["--map", histories.GERMAN] if case.writer == "german" else []


def serve_prometheus(count):
    """The URL of a stand-in with `count` readings of each metric. It lasts as long as this process."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from histories import BEGINS_S

    from tests.producers.collectors.cases_prometheus import PrometheusApi, series

    times = range(BEGINS_S * 1000, (BEGINS_S + HOURS * 3600) * 1000, SCRAPE_S * 1000)
    api = PrometheusApi(None)
    api.series = [
        series(metric, dict.fromkeys(times, 50), f"GPU-{card}", hpc_job=str(card))
        for card in range(-(-count // len(times)))
        for metric in ("DEV_GPU_UTIL", "DEV_FB_USED")
    ]
    return api.server.url


def run(folder, *arguments, stdin=None):
    """Wall seconds, CPU seconds, the largest process's peak MiB, and standard output."""
    with (folder / "out").open("w+") as out, (folder / "errors").open("w") as errors:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "jobmeter", *map(str, arguments)],
            cwd=folder,
            env=environment(folder / "data"),
            stdin=stdin,
            stdout=out,
            stderr=errors,
        )
        _, _, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - began
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return wall_s, usage.ru_utime + usage.ru_stime, peak_mib, (folder / "out").read_text()


def measure(name, count, folder, apart):
    case, path = CASES[name], folder / "input"
    line = ["import", "--format", case.format, "--cluster", "c", *case.options]
    if case.format == "prometheus":
        line += [apart.submit(serve_prometheus, count).result(), "--from", "2024-01-01", "--to", "2024-01-01"]
        path.touch()
    else:
        line += [*apart.submit(write, case, count, path).result(), "-" if "standard input" in name else path]
    with path.open("rb") as stdin:
        *cost, said = run(folder, *line, stdin=stdin)
    if not re.search(r" [1-9][\d,]* new", said) or (" 0 refused" in said) == ("bad" in name):
        sys.exit(f"{name} went wrong: {said}{(folder / 'errors').read_text()[-2000:]}")
    if "again" in name:
        return run(folder, *line)[:3]
    if "taken back" in name:
        return run(folder, "revoke", re.search(r"csv-\w{12}", said)[0])[:3]
    return cost


def chosen(name):
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


def imports():
    print(f"| Import | {SMALL:,}: wall s | {LARGE:,}: wall s | CPU s | Peak MiB |")
    print("| --- | ---: | ---: | ---: | ---: |")
    # A child's peak memory starts from its parent's, so the inputs are made in another process.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:

        def cost(name, count):
            with tempfile.TemporaryDirectory() as folder:
                return measure(name, count, Path(folder), apart)

        for name, case in CASES.items():
            if chosen(name):
                small = f"{cost(name, SMALL)[0]:.1f}" if case.small else ""
                wall_s, cpu_s, peak_mib = cost(name, round(LARGE * case.share))
                print(f"| {name} | {small} | {wall_s:.1f} | {cpu_s:.1f} | {peak_mib:.0f} |", flush=True)


def polls():
    import collectors

    collectors.relax_gc()
    sizes = [SMALL, 10 * SMALL]
    print("\n| Second poll, CPU s | " + " | ".join(f"{size:,} running jobs" for size in sizes) + " |")
    print("| --- | ---: | ---: |")
    for name in collectors.CASES:
        if chosen(name) and "every allocation" not in name:  # which takes long, and is not the default
            costs = []
            for size in sizes:
                with tempfile.TemporaryDirectory() as folder:
                    _, (cpu_s, _) = collectors.measure(name, size, Path(folder), polls=2)
                costs.append(f"{cpu_s:.2f}")
            print(f"| {name} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    imports()
    polls()
