"""`jobmeter schemas` and `jobmeter dashboards`: files for other programs to load."""

from collections.abc import Mapping
from pathlib import Path

from jobmeter.schemas.frames import KINDS


def write_schemas(folder: Path) -> None:
    _write(folder, {f"{kind.name.replace('.', '_')}.avsc": kind.text for kind in KINDS})


def write_dashboards(folder: Path) -> None:
    from jobmeter.grafana.dashboards import generate

    _write(folder, generate())


def _write(folder: Path, texts: Mapping[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
        print(folder / name)
