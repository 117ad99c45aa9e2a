"""The name under which results that were pickled at 0fe7021 hold their columns. `FeatureScores` migrates them."""

from __future__ import annotations

from collections import namedtuple

Scored = namedtuple("Scored", "origin is_binned mutual_info excess levels test finisher")
