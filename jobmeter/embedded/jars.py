"""Fetching a fixed set of Java libraries, once for each user."""

import hashlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from jgo.maven import MavenContext
from rich.console import Console
from rich.progress import track

from jobmeter.schemas.errors import JobmeterError


def fetch(title: str, lock_text: str, cache_dir: Path, mirror: str | None = None) -> Path:
    """Returns a folder of the jars in `lock_text`, whose lines are `group:artifact:version sha256`."""
    folder = cache_dir / f"jars-{hashlib.sha256(lock_text.encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    cache_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir / "lock"), tempfile.TemporaryDirectory(dir=cache_dir) as scratch:
        if not folder.exists():
            maven = MavenContext(
                repo_cache=Path(scratch),
                remote_repos={"mirror": mirror.rstrip("/")} if mirror else None,
                timeout=60,
            )
            pins = [line.split() for line in lock_text.splitlines() if not line.startswith("#")]
            checked = Path(scratch, "checked")
            checked.mkdir()
            console = Console(stderr=True)
            console.print(
                f"Fetching {title} into {cache_dir}. This happens once.", markup=False, soft_wrap=True
            )
            with ThreadPoolExecutor(4) as pool:
                jars = pool.map(lambda pin: _download(maven, *pin), pins)
                for jar in track(jars, title, len(pins), console=console, transient=True):
                    shutil.move(jar, checked)
            checked.rename(folder)  # only a complete, checked set is ever found
    return folder


def _download(maven: MavenContext, coordinates: str, sha256: str) -> Path:
    group, artifact, version = coordinates.split(":")
    try:
        jar = maven.project(group, artifact).at_version(version).artifact().resolve()
    except (OSError, RuntimeError) as error:
        raise JobmeterError(
            f"Could not download {coordinates} ({type(error).__name__}). Check the network, set "
            "embedded.maven_mirror to a Maven repository that you can reach, or set JOBMETER_KAFKA "
            "to your own broker."
        ) from error
    if hashlib.sha256(jar.read_bytes()).hexdigest() != sha256:
        raise JobmeterError(
            f"The download of {coordinates} has the wrong checksum. Try again, or use another mirror."
        )
    return jar
