"""`python -m bpr_stream` is the `bpr-stream` command."""

from bpr_stream.cli.main import main

main()
