"""The `backup` and `restore` commands copy a model between Redis and a file."""

import secrets
import time
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import click

from bpr_stream.commands.options import FILE, with_given, with_model
from bpr_stream.commands.tables import ago
from bpr_stream.errors import StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.records import Records
from bpr_stream.store.config.values import CAMPAIGNS, EVENT_PATHS, TOPIC, stored_values, without
from bpr_stream.store.connection import Client, connect
from bpr_stream.store.formats import stores_settings
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.model_file import FileShard, ModelFile, ModelFileWriter, read_model_file, write_model_file
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.ownership import DisplacedError, RewoundError
from bpr_stream.store.saved_model import saved_settings, settings_for, settings_in
from bpr_stream.store.stored_model import StoredModel


@click.command()
@click.argument("path", metavar="OUT.bpr", type=click.Path(dir_okay=False, path_type=Path))
@with_model
def backup(model: StoredModel, path: Path) -> None:
    """Write the model's last checkpoint, with its offsets and settings, to a file. The services can go on."""
    click.echo(f"Saved the model {model.name!r} to {path}: {_described(back_up(model, path))}.")


@click.command()
@click.argument("path", metavar="IN.bpr", type=FILE)
@click.option("--as", "name", metavar="NAME", help="The model's name. By default it is model.name, or else the file's.")
@with_given("redis", "prefix")
def restore(given: Given, path: Path, name: str | None) -> None:
    """Put a backup into Redis as a new model, which a trainer continues from its offsets."""

    settings = given.settings if name is None else given.for_model(name).settings
    name, manifests = put_back(StoredModel(connect(settings), settings), path)
    click.echo(f"Restored the model {name!r}: {_described(manifests)}.")
    click.echo(f"Start a trainer with model.name={name}. Readers wait until it has applied the erasures made since.")
    if not any(manifest.topics or manifest.is_backfilled for manifest in manifests):
        click.echo(
            "Warning: the file has no offsets, so the trainer will learn the whole topic on top of it.", err=True
        )


def _described(manifests: Sequence[Manifest]) -> str:
    events = sum(each.counts.events for each in manifests)
    saved_at = min(each.saved_at for each in manifests)
    shards = f" on {len(manifests)} shards" if len(manifests) > 1 else ""
    checkpoint = f", from a checkpoint of {ago(time.time() - saved_at)}" if saved_at else ""
    return f"{events:,} events{shards}, in format {min(each.format for each in manifests)}{checkpoint}"


def back_up(model: StoredModel, path: Path) -> list[Manifest]:
    """Returns each shard's manifest. The file appears whole or not at all, and only with right checksums."""

    def write(manifest: Manifest) -> list[Manifest]:
        saved = saved_settings(settings_for(manifest, model.settings)) | {"model.name": model.name}
        with write_model_file(path, saved) as file:
            return [_copy_shard(model.shard(number), file) for number in range(manifest.shards)]

    return model.shard().read_latest(write)


def put_back(model: StoredModel, path: Path) -> tuple[str, list[Manifest]]:
    """Returns the model's name, which is the file's unless the settings give one, and each shard's manifest.

    No page is decoded, so nothing is migrated.
    """
    with read_model_file(path) as file:
        if not model.settings.is_explicit("model.name"):
            model = model.named(file.settings.get("model.name", model.name))
        shards = [FileShard(file, number) for number in file.shards]
        if not shards or file.shards != list(range(shards[0].manifest.shards)):
            raise StoredModelError(f"{path} lacks some of its model's shards. Use a file that `backup` wrote.")
        way_out = "Restore under another name with --as NAME, or stop its services and `drop` it first."
        heads = model.check_vacant(len(shards), attrgetter("is_restored"), way_out)
        for shard in shards:
            shard.verify(shard.manifest.layers)

        def write_pages(number: int, writer: ModelWriter) -> None:
            manifest = shards[number].manifest
            manifest.model_id = secrets.token_hex(8)  # it is not the model whose lists a reader may have published
            manifest.is_restored = True
            writer.copy(manifest, shards[number])

        def store_settings() -> None:
            if stores_settings(shards[0].manifest.format):
                _store_settings(model.client, model.settings, file)

        try:
            model.install(heads, write_pages, store_settings)
        except (DisplacedError, RewoundError):
            raise StoredModelError(
                f"A trainer of {model.name!r} started, or Redis was flushed, during the restore. Stop the "
                "trainer, `drop` the model, and restore it again."
            ) from None
        return model.name, [shard.manifest for shard in shards]


def _store_settings(client: Client, settings: Settings, file: ModelFile) -> None:
    """A model that was saved from Python has no topic, and its events' paths name the columns of tables."""
    values = stored_values(settings_in(file))
    values = values if TOPIC in values else without(values, EVENT_PATHS)
    model = StoredSettings(client, Given.of(settings))

    def restored(records: Records) -> Records:
        """Campaigns belong to the prefix, so the file's count only where there are none."""
        present = records.campaigns.values if records.campaigns else {}
        own = without(values, [CAMPAIGNS]) | present if present else values
        return model.changed(records, own, f"restore {file.path.name}", time.time())

    model.store.update(restored)


def _copy_shard(store: Checkpoints, file: ModelFileWriter) -> Manifest:
    shard = store.keys.shard
    sealed = store.sealed_manifest()
    if not sealed:
        raise StoredModelError(f"No trainer has saved shard {shard} of the model {store.keys.model!r} yet.")
    manifest = Manifest.decode(sealed)
    for layer in manifest.layers:
        for section in layer.pages:
            file.add_pages(shard, layer.name, section, store.checked_pages(layer, section))
    file.add_manifest(shard, sealed)
    return manifest
