"""Work on pairs of encoded columns: the matrix, interactions and networks."""
