"""Writes a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file that takes the place of `path` if all goes well."""
    if path.exists() and (not path.is_file() or (path.parts[:2] == ("/", "dev") and path.parts[2] != "shm")):
        yield path  # a pipe or a device
        return
    final = path.resolve()
    draft = final.with_name(f".gpumi-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield draft
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        draft.replace(final)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
