import click


@click.command("export-lists")
def export_lists() -> None:
    """Write a fresh list for every known user to a file."""
