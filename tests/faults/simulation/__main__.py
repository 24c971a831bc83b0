"""`python -m tests.faults.simulation`: random schedules, on a throw-away Redis."""

import logging
import sys
import traceback

import click

from bpr_stream.demo.embedded import EmbeddedRedis
from tests.faults.simulation.schedules import Simulation


@click.command()
@click.option("--schedules", type=click.IntRange(min=1), default=10_000, show_default=True)
@click.option("--first", default=0, help="The first seed.")
@click.option("--verbose", is_flag=True, help="Show each fault and the services' logs.")
def main(schedules, first, verbose):
    """Run seeded schedules of faults, and compare each with a calm run."""
    logging.basicConfig(level=logging.INFO if verbose else logging.ERROR, format="%(message)s")
    failed = []
    with EmbeddedRedis(announce=click.echo) as server:
        simulation = Simulation(server.url)
        for done, seed in enumerate(range(first, first + schedules), 1):
            try:
                simulation.check_random(seed)
            except Exception:
                traceback.print_exc()
                failed.append(seed)
            if done % 500 == 0:
                click.echo(f"{done:,} schedules, {len(failed)} failed", err=True)
    click.echo("Faults: " + ", ".join(f"{count:,} {name}" for name, count in simulation.injected.most_common()))
    click.echo(f"{schedules:,} schedules; failed seeds: {failed or 'none'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
