"""Tables in files that are whole or absent, even after a power cut."""

import io
import logging
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import polars as pl

DRAFT_LIFE_S = 3600

log = logging.getLogger(__name__)


def prepare(folder: Path) -> Path:
    """Make the folder, for its owner alone, and clear what a crash left in it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for draft in folder.glob("*.draft"):
        with suppress(FileNotFoundError):  # another collector may share the folder
            if draft.stat().st_mtime < time.time() - DRAFT_LIFE_S:
                draft.unlink()
    return folder


def save(path: Path, table: pl.DataFrame) -> None:
    content = io.BytesIO()
    table.write_ipc(content, compression="zstd")
    descriptor, name = tempfile.mkstemp(".draft", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(content.getbuffer())
            draft.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def load(path: Path) -> pl.DataFrame | None:
    """None if the file is absent, or damaged and now set aside."""
    try:
        return pl.read_ipc(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, pl.exceptions.PolarsError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault, not the file's
        log.error("%s is damaged. Carrying on without it.", path.replace(path.with_suffix(".damaged")))
        return None
