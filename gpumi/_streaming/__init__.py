"""Scores data that arrives in batches. docs/internals/accumulator.md describes the method.

A batch is checked against the `schema` and copied into the `buffer`. The `stream` counts a full buffer in `grids`,
which stay on the device for as long as their `cells` suit the data, and are then emptied into `counts` on the host.
Those are `recut` or pooled to stay within `limits`. `joining` makes bins of cells, for `scoring`.
"""
