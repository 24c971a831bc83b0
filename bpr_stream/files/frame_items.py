"""Reads items from a pandas, Polars or Arrow table, with the result that the same rows in a file would give."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.files.frames import for_python
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted


def read_frame_items(
    frame: object, settings: Settings, known: Mapping[str, FieldType]
) -> tuple[list[dict[str, Any]], list[str]]:
    """The items as dicts, and warnings. A field keeps its `known` type. Raises InputError for a row with no good id."""
    try:
        items = CatalogueFile(frame, settings, known=known)
    except InputError as error:
        raise InputError(for_python(str(error))) from None
    warnings = list(items.warnings)
    for reason, rejections in items.rejections.items():
        _, row, detail = rejections.examples[0]
        if reason != "bad_field":
            raise InputError(f"Row {row}, counting from 0: {detail} No item was changed.")
        warnings.append(
            f"Row {row}, counting from 0: {detail} {counted(rejections.count, 'value')} had to be left out."
        )
    messages = [msgspec.json.decode(message) for batch in items.messages() for _, message in batch]
    times = {name for name, kind in items.types.items() if kind == "time"}
    for message in messages:
        for name in times & message.keys():
            message[name] = datetime.fromisoformat(message[name])
    return messages, list(map(for_python, warnings))
