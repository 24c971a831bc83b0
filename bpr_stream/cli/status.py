"""`status`: the last checkpoint, described."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING

import click

from bpr_stream.cli.options import with_settings

if TYPE_CHECKING:
    from bpr_stream.settings import Settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@with_settings("redis", "prefix")
def status(settings: Settings, as_json: bool) -> None:
    """Describe the last checkpoint."""
    import msgspec

    from bpr_stream.persist.checkpoint import Checkpoints
    from bpr_stream.persist.connection import connect
    from bpr_stream.persist.keys import Keys

    checkpoints = Checkpoints(connect(settings), Keys(settings))
    manifest = checkpoints.manifest()
    checkpoints.verify(manifest.layers)
    counts, size_bytes = manifest.counts, sum(layer.size_bytes for layer in manifest.layers)
    if as_json:
        described = msgspec.to_builtins(counts) | {
            "model": settings.model.name,
            "settings": manifest.settings,
            "topics": msgspec.to_builtins(manifest.topics),
            "format": manifest.format,
            "saved_at": manifest.saved_at,
            "size_bytes": size_bytes,
        }
        click.echo(json.dumps(described))
        return
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.reasons.items())
    lines = [
        (
            "model",
            "{}: {model.kind}, {model.factors} factors".format(
                settings.model.name, model=manifest.for_reading(settings).model
            ),
        ),
        ("checkpoint", f"{max(0.0, time.time() - manifest.saved_at):,.0f} s ago, {size_bytes / 1e6:,.1f} MB"),
        ("events", f"{counts.events:,}"),
        ("ignored", f"{counts.ignored:,}"),
        ("rejected", f"{counts.rejected:,}" + (f" ({reasons})" if reasons else "")),
        ("users", f"{counts.users:,}"),
        ("items", f"{counts.items:,}"),
    ]
    for topic, place in manifest.topics.items():
        offsets = " ".join(f"{partition}:{offset}" for partition, offset in sorted(place.offsets.items()))
        lines.append(("offsets", f"{topic} {offsets or '(nothing read yet)'}"))
    for label, text in lines:
        click.echo(f"{label:<11} {text}")
