"""The `export-lists` command writes a fresh list for every known user to a file."""

import gc
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Event

import click
import numpy as np

from bpr_stream.commands.loading import load_lists
from bpr_stream.commands.options import with_model
from bpr_stream.commands.people import People, temporary_people
from bpr_stream.commands.recommend import fields_option
from bpr_stream.commands.terminal import interruptible, status_line
from bpr_stream.config.rules import MAIN, Rules
from bpr_stream.errors import InputError
from bpr_stream.files.field_columns import column_names
from bpr_stream.files.id_lists import read_ids
from bpr_stream.files.list_files import ListWriter, writer_for
from bpr_stream.files.table import Progress
from bpr_stream.lists.item_fields import ItemFields
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import SCORE_DECIMALS, Query, rows_with_history, rules_of
from bpr_stream.lists.query_fields import to_field_names
from bpr_stream.lists.shards import OtherShards
from bpr_stream.lists.vectors import known_users
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, Rows
from bpr_stream.settings import Settings
from bpr_stream.store.atomic import replacing
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.stored_model import StoredModel

_BATCH_USERS = 512  # at most
_BATCH_ROWS = 2**16  # at most


@click.command("export-lists")
@click.argument("out", type=click.Path(dir_okay=False, writable=True, path_type=Path))
@click.option("--list", "name", metavar="NAME", help="A named list, in place of the main one.")
@fields_option
@click.option(
    "--users",
    "users_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Only the users in this file: one id a line, or a table.",
)
@with_model
def export_lists(model: StoredModel, out: Path, name: str | None, fields: list[str], users_file: Path | None) -> None:
    """Write a fresh list for every known user to a file.

    OUT ends in .parquet, .csv or .jsonl, and gets the columns user, rank, item and score, and one for each of
    --fields. In a CSV file, a text that a spreadsheet would change or run has an apostrophe in front.
    """
    with interruptible(Event()), status_line("Starting") as progress:
        if users_file and out.exists() and out.samefile(users_file):
            raise InputError(f"The export would replace {users_file}, the file of --users. Choose another name for it.")
        user_ids = read_ids(users_file, "user", model.settings) if users_file else None
        job = ListExport(model, out, name, progress, fields, user_ids)
        job.run()
    for warning in job.warnings:
        click.echo(f"Warning: {warning}", err=True)
    sentences = [f"Wrote {job.rows:,} rows for {job.users:,} users to {out}."]
    if job.empty:
        sentences.append(f"No item is left for {job.empty:,} more.")
    if job.held_out:
        sentences.append(f"The experiment's arm `none` holds out {job.held_out:,} more.")
    if job.unknown:
        sentences.append(f"The model has no event of {job.unknown:,} of the ids in {users_file}.")
    click.echo(" ".join(sentences))


class ListExport:
    """Ranks every known user afresh, one shard at a time, and writes their lists to a file. It only reads Redis.

    With `user_ids` it ranks only those, and each list is under the id that was given, even if that is an alias.
    After `run`, `users` and `rows` count what was written, `empty` the users whom no item was left for, `held_out`
    those of the arm `none`, and `unknown` the given ids that have no history.
    """

    def __init__(
        self,
        model: StoredModel,
        out: Path,
        name: str | None,
        progress: Progress = lambda _: None,
        fields: Sequence[str] = (),
        user_ids: Sequence[str] | None = None,
    ) -> None:
        rules = _rules_of(model.settings, name)
        self._stored = model
        self._out = out
        self._open_writer = writer_for(out)
        self._progress = progress
        self._query = Query(list_name=rules.name, now=time.time())
        self._batch = min(_BATCH_USERS, _BATCH_ROWS // rules.size)
        self._fields = to_field_names(fields)
        self._columns = column_names(self._fields)
        self._user_ids = None if user_ids is None else list(dict.fromkeys(user_ids))
        self._given: dict[int, list[str]] = {}  # those ids, by their accounts on the shard that is loaded
        self.users = 0
        self.rows = 0
        self.empty = 0
        self.held_out = 0
        self._total = 0
        self.warnings: list[str] = []

    @property
    def unknown(self) -> int:
        return 0 if self._user_ids is None else len(self._user_ids) - self._done

    @property
    def _done(self) -> int:
        return self.users + self.empty + self.held_out

    def run(self) -> None:
        shards = self._stored.shards()
        with replacing(self._out) as draft, self._open_writer(draft, self._columns) as writer:
            if len(shards) == 1:
                self._export_only_shard(shards[0], writer)
            else:
                self._export_shards(shards, writer)
            self._progress(f"Writing {self.rows:,} rows to {self._out}")
        self.warnings = list(dict.fromkeys(self.warnings))

    def _export_only_shard(self, shard: Checkpoints, writer: ListWriter) -> None:
        lists = self._lists(shard, writer, None)
        users = known_users(lists.model) if self._user_ids is None else np.array(list(self._given), np.int32)
        users = _by_latest_item(lists.model, users)
        self._total = len(users if self._user_ids is None else self._user_ids)
        for start in range(0, len(users), self._batch):
            self._write(writer, lists, users[start : start + self._batch])

    def _export_shards(self, shards: list[Checkpoints], writer: ListWriter) -> None:
        """Each shard is loaded twice: first to learn whom it shares with the others, and then to rank."""
        started = [shard for shard in shards if shard.head().manifest]
        for shard in shards:
            if shard not in started:
                self.warnings.append(f"Redis holds no shard {shard.keys.shard} yet, so its users are missing.")
        with temporary_people() as people:
            for shard in started:
                people.add(shard.keys.shard, self._load(shard))
            self._total = len(people if self._user_ids is None else self._user_ids)
            for shard in started:
                self._export_shard(shard, people, writer)

    def _export_shard(self, shard: Checkpoints, people: People, writer: ListWriter) -> None:
        """A user who was erased or evicted since `people` was filled is left out."""
        lists = self._lists(shard, writer, people.other_than(shard.keys.shard))
        for user_ids in people.of_shard(shard.keys.shard, self._batch):
            users = rows_with_history(lists.model, user_ids)
            self._write(writer, lists, users[users != NO_ROW])
        writer.release()

    def _lists(self, shard: Checkpoints, writer: ListWriter, others: OtherShards | None) -> Lists:
        self._begin_loading(shard)
        lists = load_lists(self._stored, shard.keys.shard, self._query.list_name, self.warnings, others)
        writer.name_items(lists.model.item_ids.texts, ItemFields(lists.model, self._fields))
        self._given = _by_account(lists.model, self._user_ids or ())
        return lists

    def _load(self, shard: Checkpoints) -> Model:
        self._begin_loading(shard)
        return self._stored.load(shard.keys.shard, self.warnings).model

    def _begin_loading(self, shard: Checkpoints) -> None:
        self._progress(f"Loading shard {shard.keys.shard} of the model {shard.keys.model!r}")
        gc.collect()  # the shard before this one must have left memory

    def _write(self, writer: ListWriter, lists: Lists, users: Rows) -> None:
        accounts = users.tolist()
        user_ids = lists.model.user_ids.at(accounts)
        if self._user_ids is not None:
            user_ids = [user_id for account in accounts for user_id in self._given.get(account, ())]
            users = users.repeat([len(self._given.get(account, ())) for account in accounts])
        if not user_ids:
            return
        ranked = lists.make(self._query._replace(owners=users))
        top = ranked.top
        writer.add(user_ids, top.items, top.scores.astype(float).round(SCORE_DECIMALS))
        lengths = (top.items != NO_ROW).sum(axis=1)
        listed = int(np.count_nonzero(lengths))
        held_out = sum(source.is_holdout for source in ranked.sources) if listed < len(lengths) else 0
        self.users += listed
        self.held_out += held_out
        self.empty += len(lengths) - listed - held_out
        self.rows += int(lengths.sum())
        self._progress(f"Ranking: {self._done:,} of {self._total:,} users")


def _by_account(model: Model, user_ids: Sequence[str]) -> dict[int, list[str]]:
    """Those of the ids that have a history."""
    found: dict[int, list[str]] = {}
    for user_id, account in zip(user_ids, rows_with_history(model, user_ids).tolist(), strict=True):
        if account != NO_ROW:
            found.setdefault(account, []).append(user_id)
    return found


def _by_latest_item(model: Model, users: Rows) -> Rows:
    """Users who have just had the same item get much the same candidates, which are then in the CPU's cache."""
    history = model.history.view
    latest = history.entries[history.users["start"][users] + history.users["length"][users] - 1]
    return users[np.argsort(latest, kind="stable")]


def _rules_of(settings: Settings, name: str | None) -> Rules:
    rules = rules_of(settings.lists, MAIN if name is None else name, "user")
    if "user" not in rules.targets:
        raise InputError(f'[{rules.title}] has no lists for users. Add "user" to its `for`, or choose another --list.')
    return rules
