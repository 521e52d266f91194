"""Every reading command, whole, on a small store and on three awkward ones.

python benchmarks/commands.py [TEXT]. With TEXT, only the commands whose line holds it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import stores
from bench import SEED
from environment import environment
from importing import YEAR_BEGINS

DAY_S = 86400
YEAR = "--from 2024-01-01 --to 2024-12-31"
DAILY = f"report {YEAR} --period day --by vc,user"
COMMANDS = [
    "report",
    f"report {YEAR} --format csv",
    f"report {YEAR} --period week --by user --format json",
    f"report {YEAR} --period all --format html",
    f"report {YEAR} --section failed --format csv",
    *(f"{DAILY} --format {name}" for name in ("csv", "json", "xlsx", "html", "table")),
    "jobs",
    "jobs --format csv",
    "jobs --format json",
    "job 77",
    "close 2024-01 --dry-run",
    "mail --period month --date 2024-01-01 --dry-run",
    "status",
    "verify --from 2024-01-01 --to 2024-01-31",
    "rebuild --from 2024-01-01 --to 2024-01-31",
    "backup copy.zip",
    "restore copy.zip",
]


def history(data_dir, jobs, users, days, longest_s, skew=0.0):
    random = np.random.default_rng(SEED)
    user = random.integers(0, users, jobs)
    start = YEAR_BEGINS + np.arange(jobs) * days * DAY_S // jobs
    table = {
        "job_id": np.arange(jobs),
        "user": [f"user{number}" for number in user],
        "vc": [f"vc{number}" for number in np.where(user < skew * users, 0, user % 20)],
        "gpus": random.integers(0, 9, jobs),
        "cpus": random.integers(1, 65, jobs),
        "state": random.choice(["COMPLETED", "FAILED"], jobs, p=[0.8, 0.2]),
        "submit_time": start,
        "start_time": start + 1,
        "end_time": start + 2 + random.integers(0, longest_s, jobs),
    }
    pl.DataFrame(table).write_csv(data_dir / "jobs.csv")
    stores.load(data_dir, data_dir / "jobs.csv")


def small(data_dir):
    """2,000 jobs by 20 users in a month."""
    history(data_dir, 2000, 20, 31, DAY_S // 4)


def crowded(data_dir):
    """100,000 jobs by 10,000 users in a year, 80% of them in one VC."""
    history(data_dir, 100_000, 10_000, 365, DAY_S // 4, skew=0.8)


def long(data_dir):
    """1,000 jobs of up to half a year, by 300 users."""
    history(data_dir, 1000, 300, 180, 180 * DAY_S)


def short(data_dir):
    """500,000 jobs of a few seconds, in two days."""
    history(data_dir, 500_000, 300, 2, 5)


def measure(line, data_dir, folder):
    restoring = line.startswith("restore")
    began = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "jobmeter", *line.split()],
        cwd=folder,
        env=environment(folder / "restored" if restoring else data_dir),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    said = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status and said:  # `status` fails without a word, as no pipeline is running
        sys.exit(f"{line}: {said.decode()}")
    shutil.rmtree(folder / "restored", ignore_errors=True)
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{time.perf_counter() - began:6.1f} {usage.ru_utime + usage.ru_stime:4.1f} {peak_mib:4.0f}"


def main(wanted=""):
    with ExitStack() as stack:
        places = {
            stack.enter_context(stores.built(build)): Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for build in (small, crowded, long, short)
        }
        print(f"{'Wall s, CPU s, peak MiB':52}", *(f"{data_dir.name:>16}" for data_dir in places))
        for line in (line for line in COMMANDS if wanted in line):
            cells = (measure(line, *place) for place in places.items())
            shown = line.replace(YEAR, "YEAR").replace("--from 2024-01-01 --to 2024-01-31", "MONTH")
            print(f"{shown:52}", *cells, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
