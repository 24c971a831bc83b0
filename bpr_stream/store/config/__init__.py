"""Each model's stored settings: their values, their history, and how a process's own settings combine with them."""
