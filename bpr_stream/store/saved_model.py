"""Saves a model that lives in memory as a file, and settles the settings under which a stored one goes on."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bpr_stream.errors import SettingsError, StoredModelError
from bpr_stream.model.model import Model
from bpr_stream.model.table import Part
from bpr_stream.settings import FIXED, Settings
from bpr_stream.store.config.values import as_json, explicit_values, is_stored, is_under, nested
from bpr_stream.store.cutting import LayerCutter
from bpr_stream.store.layers import sections_of
from bpr_stream.store.manifest import (
    Counts,
    Layer,
    Manifest,
    StoredCatalogue,
    stored_settings,
)
from bpr_stream.store.model_file import ModelFile, write_model_file
from bpr_stream.store.trainer_parts import TrainerParts

_ALSO_SAVED = ("model.name", "files")  # beside the settings that Redis stores
_LAYER = "snapshot"


def save_model(path: Path, model: Model, learner_parts: Mapping[str, Part], shard: int) -> None:
    """Write a checkpoint that a trainer could go on from. It has no offsets, and its id follows from its contents."""
    of_trainer = TrainerParts.empty(model)._asdict()
    digest = hashlib.sha256()
    page_counts = Counter[str]()
    size_bytes = 0
    with write_model_file(path, saved_settings(model.settings)) as file:
        for section, page in LayerCutter(sections_of(model, {**learner_parts, **of_trainer}), True).turn():
            file.add_pages(shard, _LAYER, section, [page], first=page_counts[section])
            digest.update(page)
            page_counts[section] = page_counts[section] + 1
            size_bytes = size_bytes + len(page)
        counts = Counts(model.clock, users=model.user_count, items=len(model.item_ids), ops=model.ops)
        manifest = Manifest(
            model_id=digest.hexdigest()[:16],
            settings=stored_settings(model.settings),
            counts=counts,
            layers=[Layer(_LAYER, dict(page_counts), size_bytes, has_whole_pages=True)],
            catalogue=StoredCatalogue(len(model.catalogue)),
            settled_ops=model.ops,
        )
        file.add_manifest(shard, manifest.encode())


def saved_settings(settings: Settings) -> dict[str, Any]:
    """As JSON has them. Only those that were given, as an explicit `events.user` differs from the default's guess."""
    values = explicit_values(settings.replace(stored_settings(settings)))
    return as_json({key: value for key, value in values.items() if is_stored(key) or is_under(key, _ALSO_SAVED)})


def settings_in(file: ModelFile) -> Settings:
    try:
        return Settings.parse(nested(file.settings))
    except SettingsError as error:
        raise StoredModelError(f"{file.path} needs a newer bpr-stream, for its settings. {error}") from None


def settings_for(manifest: Manifest, *overrides: Settings) -> Settings:
    """What the manifest tells of the trainer's settings, and then each of the others in turn, key by key."""
    given = {key: value for settings in overrides for key, value in _given(settings).items()}
    for key in FIXED:
        if given.get(key, manifest.settings[key]) != manifest.settings[key]:
            raise SettingsError(
                f"The stored model has {key}={manifest.settings[key]}, which cannot change, but the settings have "
                f"{given[key]}. Leave {key} out."
            )
    trained = manifest.trained_with
    repeats = {"lists.repeats": trained.repeats, "lists.had": trained.had} if trained else {}
    return Settings().replace({**repeats, **manifest.settings, **given})


def _given(settings: Settings) -> dict[str, Any]:
    tables = settings.model_dump(exclude_unset=True)
    return {f"{section}.{name}": value for section, values in tables.items() for name, value in values.items()}
