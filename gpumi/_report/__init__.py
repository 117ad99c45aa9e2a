"""What lies behind a score, and what to check before trusting a ranking."""
