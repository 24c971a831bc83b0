"""One file for each command. All printing and progress bars live here."""
