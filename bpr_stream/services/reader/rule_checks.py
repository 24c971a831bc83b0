"""Checks each list's rules against the catalogue after a change, and reports the lists that are blocked."""

import logging
from collections.abc import Sequence

from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.blocked_hides import BlockedHides
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.refresh import Refresh
from bpr_stream.services.reader.sliced_lists import SlicedLists
from bpr_stream.services.reader.trending_lists import TrendingLists

log = logging.getLogger(__name__)


class RuleChecks(Task):
    """Makes lists due when items leave them or may return to them."""

    PRIORITY = Priority.URGENT

    def __init__(
        self,
        context: ListContext,
        trending: TrendingLists,
        sliced: Sequence[SlicedLists],
        refreshes: Sequence[Refresh],
        blocked_hides: BlockedHides,
    ) -> None:
        self._context = context
        self._trending = trending
        self._refreshes = refreshes
        self._sliced = sliced
        self._blocked_hides = blocked_hides
        self._watches = [*trending.watches, *(refresh.lists.watch for refresh in refreshes)]
        self._problems: dict[str, str] = {}
        for name in context.settings.lists.rules:
            context.metrics.blocked.labels(name).set(0)
        context.metrics.campaign_live.clear()
        self._live: set[str] | None = None
        blocked_hides.follow(self._blocked_names)

    @property
    def due_at(self) -> float:
        return min(watch.due_at for watch in self._watches)

    @property
    def _blocked_names(self) -> set[str]:
        """The lists whose keys cannot be written. An arm's list is under the main key."""
        names = {watch.rules.name for watch in self._watches if watch.problem}
        return names | {refresh.lists.name for refresh in self._refreshes if refresh.lists.watch.problem}

    def mark_trends_stale(self) -> None:
        self._trending.is_stale = True
        for sliced in self._sliced:
            sliced.is_stale = True

    def work(self) -> None:
        now = self._context.clock.monotonic()
        for watch in self._trending.watches:
            if watch.due_at <= now and any(watch.check()):
                self.mark_trends_stale()
        for refresh in self._refreshes:
            if refresh.lists.watch.due_at <= now:
                refresh.check()
        self._blocked_hides.follow(self._blocked_names)
        self._report({watch.rules.name: watch.problem for watch in self._watches if watch.problem})
        self._report_campaigns({name for watch in self._watches for name in watch.campaigns.names})

    def _report_campaigns(self, live: set[str]) -> None:
        if live == self._live:
            return
        for name in self._context.settings.campaigns:
            self._context.metrics.campaign_live.labels(name).set(name in live)
        for name in sorted(live ^ (self._live or set())):
            log.info("The campaign %s %s.", name, "is live" if name in live else "is no longer live")
        self._live = live

    def _report(self, problems: dict[str, str]) -> None:
        for name in problems.keys() | self._problems.keys():
            title = self._context.settings.lists.rules[name].title
            self._context.metrics.blocked.labels(name).set(name in problems)
            if name not in problems:
                log.info("The rules of [%s] suit the catalogue now.", title)
            elif problems[name] != self._problems.get(name):
                log.warning("%s The reader leaves the lists of [%s] as they are.", problems[name], title)
        self._problems = problems
