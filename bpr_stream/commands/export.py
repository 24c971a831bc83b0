"""The `export` command writes the last checkpoint's item vectors to a NumPy file."""

from pathlib import Path

import click
import numpy as np

from bpr_stream.commands.options import with_model
from bpr_stream.lists.vectors import IdsAndVectors, item_vectors
from bpr_stream.model.model import Model
from bpr_stream.store.atomic import replacing
from bpr_stream.store.manifest import FACTORS, FACTS, Manifest
from bpr_stream.store.stored_model import StoredModel, no_such_shard


@click.command()
@click.argument("out", metavar="OUT.npz", type=click.Path(dir_okay=False, writable=True, path_type=Path))
@click.option("--shard", type=click.IntRange(min=0), default=0, help="The shard to export.  [default: 0]")
@with_model
def export(model: StoredModel, out: Path, shard: int) -> None:
    """Write the last checkpoint's item_ids and item_factors."""
    shards = model.shards()
    if shard >= len(shards):
        raise no_such_shard(model.name, len(shards), shard)

    def load_vectors(manifest: Manifest) -> IdsAndVectors:
        loaded = Model(manifest.for_reading(model.settings))
        items = {name: loaded.fact_parts[name] for name in ("item_ids", "catalogue")}
        shards[shard].load(manifest, {FACTS: items, FACTORS: loaded.factor_parts})
        return item_vectors(loaded)

    ids, factors = shards[shard].read_latest(load_vectors)
    with replacing(out) as draft, draft.open("wb") as file:
        np.savez(file, item_ids=np.array(ids, str), item_factors=factors)
    click.echo(f"Wrote {len(ids):,} items with {factors.shape[1]} factors each to {out}.")
