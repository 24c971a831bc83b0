import click


@click.command()
def serve() -> None:
    """Answer queries over HTTP."""
