"""The `status` command describes the last checkpoint."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any

import click
import msgspec

from bpr_stream.commands.options import with_model
from bpr_stream.records import TopicOffsets
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.shards import split_share, split_warning, summed_counts
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.counts import counted
from bpr_stream.text.safe import printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_model
def status(model: StoredModel, as_json: bool) -> None:
    """Describe the last checkpoint."""

    shards = model.shards()
    manifests = {shard.keys.shard: _verified(shard) for shard in model.started_shards()}
    share = split_share(each.user_sample for each in manifests.values())
    described = msgspec.to_builtins(summed_counts(manifests.values())) | {
        "model": model.name,
        "settings": manifests[0].settings,
        "topics": _topic_offsets(each.topics for each in manifests.values()),
        "catalogue": {
            "items": manifests[0].catalogue.items,
            "fields": manifests[0].catalogue.fields,
            "topics": _topic_offsets(each.catalogue.topics for each in manifests.values()),
        },
        "format": manifests[0].format,
        "saved_at": min(each.saved_at for each in manifests.values()),
        "size_bytes": sum(each.size_bytes for each in manifests.values()),
        "shards": len(shards),
        "by_shard": [msgspec.to_builtins(each and each.counts) for each in map(manifests.get, range(len(shards)))],
        "split_users_ratio": share,
    }
    click.echo(json.dumps(described) if as_json else "\n".join(f"{k:<11} {text}" for k, text in _lines(described)))
    warning = split_warning(share)
    if warning:
        click.echo(f"Warning: {warning}", err=True)


def _verified(checkpoints: Checkpoints) -> Manifest:
    def verify(manifest: Manifest) -> Manifest:
        checkpoints.verify(manifest.layers)
        return manifest

    return checkpoints.read_latest(verify)


def _topic_offsets(shards: Iterable[dict[str, TopicOffsets]]) -> dict[str, dict[str, Any]]:
    """The shards' offsets, combined. For a partition that every shard reads, the lowest offset is shown."""
    topics: dict[str, dict[str, Any]] = {}
    for topic, position in (pair for places in shards for pair in places.items()):
        offsets = topics.setdefault(topic, {"topic_id": position.topic_id, "offsets": {}})["offsets"]
        offsets |= {number: min(offset, offsets.get(number, offset)) for number, offset in position.offsets.items()}
    return topics


def _lines(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    settings = status["settings"]
    age = max(0.0, time.time() - status["saved_at"])
    yield "model", f"{status['model']}: {settings['model.kind']}, {settings['model.factors']} factors"
    yield "checkpoint", f"{age:,.0f} s ago, {status['size_bytes'] / 1e6:,.1f} MB"
    by_reason = {"rejected": status["reasons"], "ignored": status["ignored_reasons"]}
    for name in "events", "ignored", "rejected", "users", "items":
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in by_reason.get(name, {}).items())
        yield name, f"{status[name]:,}" + (f" ({reasons})" if reasons else "")
    count = status["impressions"]
    if count:
        yield "impressions", f"{count:,}"
    count = status["orders"]
    if count:
        yield "control", counted(count, "message")
    count = status["catalogue"]["items"]
    if count:
        yield "catalogue", counted(count, "item")
        yield "fields", printable(", ".join(f"{name} ({kind})" for name, kind in status["catalogue"]["fields"].items()))
    for number, counts in enumerate(status["by_shard"] if status["shards"] > 1 else ()):
        text = "{events:,} events, {users:,} users, {items:,} items".format(**counts) if counts else "not started"
        yield f"shard {number}", text
    for topic, position in [*status["topics"].items(), *status["catalogue"]["topics"].items()]:
        offsets = " ".join(f"{partition}:{offset}" for partition, offset in sorted(position["offsets"].items()))
        yield "offsets", f"{topic} {offsets or '(nothing read yet)'}"
