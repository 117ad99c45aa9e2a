"""What scikit-learn refuses and the rest of gpumi accepts, in the words that its users and checks look for."""

from __future__ import annotations

from typing import Any


def check_table(X: Any) -> None:
    shape = tuple(X.shape)
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2-D (rows x columns), not {len(shape)}-D. Reshape your data, with X.reshape(-1, 1) if it is "
            "one column or X.reshape(1, -1) if it is one row"
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if "complex" in str(getattr(X, "dtype", "")):
        raise ValueError("Complex data not supported; pass the magnitude of X, or its two parts as columns")


def check_target(y: Any, caller: str) -> None:
    if y is None:
        raise ValueError(f"{caller} requires y to be passed, but the target y is None")


def incomplete_error(subject: str) -> ValueError:
    return ValueError(
        f"{subject} contains NaN, infinity or a missing value; fill it, or use MutualInfoSelector or "
        "gpumi.score_features, which take them"
    )
