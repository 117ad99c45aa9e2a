"""Files as tables that the public functions take. Its modules import pandas, so import them on first use."""
