"""The reader's work on each kind of list, and the chores that keep lists true when nobody clicks."""
