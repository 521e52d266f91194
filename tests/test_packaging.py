import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_source_file_is_in_the_wheel():
    patterns = ["*.py", *SETUPTOOLS["package-data"]["*"]]
    folders = [
        ROOT
        / (
            name.removeprefix("jobmeter.")
            if ".".join(name.split(".")[:2]) in SETUPTOOLS["package-dir"]
            else name
        ).replace(".", "/")
        for name in SETUPTOOLS["packages"]
    ]
    shipped = {path for folder in folders for pattern in patterns for path in folder.glob(pattern)}
    present = {
        path
        for top in SETUPTOOLS["package-dir"].values()
        for path in (ROOT / top).rglob("*")
        if path.is_file()
    }
    assert {
        path
        for path in present - shipped
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    } == set()


def test_help_loads_no_heavy_library():
    script = "import sys, jobmeter.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {
        "chdb",
        "clickhouse_connect",
        "confluent_kafka",
        "faust",
        "polars",
        "pyarrow",
        "pydantic",
    } & set(loaded)


@pytest.mark.install
@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_fresh_install_with_the_newest_dependencies_runs_the_demo(origin, tmp_path):
    def run(*line):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(line, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    target = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # the sdist, then a wheel from it
        [target] = Path("dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", "--no-compile", target)
    assert "simulated" in run("fresh/bin/jobmeter", "demo").lower()
    assert not (tmp_path / "data").exists()
    shutil.rmtree("fresh")  # over a gigabyte
