"""The code that walks rows: a plain reference engine and its tuned subclasses."""
