"""Scores data that arrives in batches. docs/streaming.md describes the method.

A batch is checked against the `schema` and copied into a `buffer`. A full buffer is counted into `trays`, tables
that stay on the device for as long as their cells suit the data. Trays that stop fitting are emptied into a `ledger`
on the host, whose cells can be `recut`. `counts` ties these together, and `finish` joins cells into bins.
"""
