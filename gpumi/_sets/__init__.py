"""What a set of columns holds as a whole, by predictions for held-out rows."""
