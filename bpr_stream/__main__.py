"""`python -m bpr_stream` is the `bpr-stream` command."""

from bpr_stream.commands.main import main

main()
