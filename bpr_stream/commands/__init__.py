"""The command line: one module for each command, which `main` loads when it is asked for. All printing lives here.

`options`, `given_settings`, `terminal`, `text`, `files` and `loading` hold what several commands share.
"""
