"""How each column is read: the rules of docs/columns.md, and the plan that applies them to a block."""
