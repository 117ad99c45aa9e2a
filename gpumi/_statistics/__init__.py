"""From counts to entropies, corrections and p-values."""
