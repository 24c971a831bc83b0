"""The long-running loops: the order of writes, signals and the clock."""
