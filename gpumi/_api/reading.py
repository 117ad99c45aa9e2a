"""Opens a file as a table."""

from __future__ import annotations

import os
from typing import Any

from gpumi._inputs.containers import Dataset


def read(path: str | os.PathLike[str], **flags: Any) -> Dataset:
    """Open any file that the command opens, as the `X` of any call.

    `flags` are the command's, with `_` for `-`: `labels`, `transpose`, `layer`, `ignore`, `categories`, `na`, `sep`
    and so on. `target` is optional, and leaves out the rows that lack it. docs/files.md has the formats.
    """
    from gpumi._files.contents import library
    from gpumi._files.options import ReadOptions

    options = ReadOptions.of(path, flags)
    for package in ("pandas", "pyarrow"):
        library(package, "cli", options.file)
    from gpumi._files.read import read_file

    return read_file(options)
