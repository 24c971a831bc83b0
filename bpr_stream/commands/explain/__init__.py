"""The `explain` command: the reasons for a user's list, and all that is stored of them."""
