"""Opens a file of any format, or a DataFrame, as a table."""

import re
from pathlib import Path
from typing import Literal

from bpr_stream.files.csv_rows import csv_table
from bpr_stream.files.frames import frame_table
from bpr_stream.files.json_rows import json_objects
from bpr_stream.files.layouts import Layout
from bpr_stream.files.objects import object_table
from bpr_stream.files.parquet import parquet_table
from bpr_stream.files.table import Progress, Table, ignore
from bpr_stream.files.text import not_text, open_bytes, read_text
from bpr_stream.files.workbook import workbook_table
from bpr_stream.files.workspace import Workspace
from bpr_stream.files.xml_feed import feed_objects

Format = Literal["csv", "json", "parquet", "workbook", "xml"]

_START = 4096
_XML = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|!DOCTYPE|!--|rss\b|feed\b)")
_JSON = re.compile(r'\{\s*["}]|\[\s*[{\]"]|\[[\s\d,]+\]?\s*\Z')


def open_table(source: object, layout: Layout, workspace: Workspace, progress: Progress = ignore) -> Table:
    """`source` is a path, or a pandas, Polars or Arrow table. `layout` says which columns it must have."""
    if not isinstance(source, Path):
        return frame_table(source, layout)
    match format_of(source, layout.settings.files.encoding):
        case "csv":
            return csv_table(source, layout)
        case "json":
            return object_table(source, json_objects(source, layout), layout, progress)
        case "xml":
            return object_table(source, feed_objects(source), layout, progress, is_text=True)
        case "parquet":
            return parquet_table(source, layout, workspace)
        case "workbook":
            return workbook_table(source, layout)


def format_of(path: Path, encoding: str) -> Format:
    """Tell the format by how the file starts, since exports are named anything."""
    with open_bytes(path) as stream:
        start = stream.read(_START)
    if start.startswith(b"PAR1") and not start[4:5].isalnum():
        return "parquet"
    if start.startswith(b"PK\x03\x04"):
        return "workbook"
    if _XML.match(start):
        return "xml"
    text = read_text(path, encoding, _START).lstrip()
    if "\0" in text.partition("\n")[0]:
        raise not_text(path, encoding, start[:20])
    is_named_json = text and {".jsonl", ".ndjson"} & set(path.suffixes[-2:])
    return "json" if is_named_json or _JSON.match(text) else "csv"
