"""The `gpumi` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import gpumi
from gpumi._display.table import printable
from gpumi.cli import commands

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    parser = _Parser(prog="gpumi", description=gpumi.__doc__)
    parser.add_argument("--version", action="version", version=f"gpumi {gpumi.__version__}")
    commands.add_all(parser.add_subparsers(metavar="COMMAND", required=True))
    try:
        options = parser.parse_args(arguments)
        status: int | None = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `gpumi score ... | head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (ValueError, TypeError, OSError, MemoryError, ImportError, RuntimeError) as error:
        print(f"gpumi: {printable(_cause(error).strip().replace(chr(10), ' '))}", file=sys.stderr)
        return _BAD_INPUT
    return status or 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
