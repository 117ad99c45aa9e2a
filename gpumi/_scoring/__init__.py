"""The steps of score_features, and its result."""
