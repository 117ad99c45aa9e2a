"""The `gpumi` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from gpumi._display.ranked import optional
from gpumi._display.table import printable
from gpumi.cli.flags import make_parser

_BAD_INPUT = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    try:
        options = make_parser().parse_args(arguments)
        if options.command == "check":
            from gpumi.cli.check import main as check

            return check()
        for package in ("pandas", "pyarrow"):
            optional(package, "the command line")
        from gpumi.cli.commands import run

        run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `gpumi score ... | head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print(f"gpumi: {printable(cause.strip().replace(chr(10), ' ') or type(error).__name__)}", file=sys.stderr)
        return _BAD_INPUT
    return 0
