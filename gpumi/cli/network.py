"""`gpumi network`, the one job that has no target."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import gpumi
from gpumi._files.dataset import Dataset

_KEYWORDS = ("base", "bins", "device", "discrete", "missing_values")


def find_network(data: Dataset, options: Namespace, keywords: dict[str, Any], engine: Any) -> gpumi.Network:
    keywords = {name: keywords[name] for name in _KEYWORDS}
    return gpumi.mutual_info_network(data.X, alpha=options.alpha, prune=not options.no_prune, engine=engine, **keywords)
