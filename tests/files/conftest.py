"""The readers are reached through the command."""

from tests.cli.conftest import refusal, run, scores, table

__all__ = ["refusal", "run", "scores", "table"]
