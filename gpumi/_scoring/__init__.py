"""score_features and its result."""
