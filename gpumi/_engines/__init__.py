"""The code that walks rows: a plain reference engine and its tuned subclasses."""

# Now, since its pool cannot be imported by a thread that has outlived the main one.
from gpumi._engines import threads as threads
