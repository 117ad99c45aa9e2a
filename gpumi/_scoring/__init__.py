"""One job: its target, its covariates, and the scores of its columns."""
