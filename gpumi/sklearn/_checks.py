"""What scikit-learn refuses and the rest of gpumi accepts."""

from __future__ import annotations

from gpumi._inputs.features import Features


def check_table(features: Features) -> None:
    if features.is_vector:
        raise ValueError(
            "X must be 2-D (rows x columns), not 1-D. Reshape your data with X.reshape(-1, 1) if it is one column, "
            "or X.reshape(1, -1) if it is one row"
        )


def incomplete_error(subject: str) -> ValueError:
    return ValueError(
        f"{subject} contains NaN, infinity or a missing value; fill it, or use gpumi.score_features, which takes them"
    )
