"""Seeded shops of any size, with steady tastes and a long tail."""

from collections import Counter

import numpy as np

from bpr_stream.evaluate.log import Log

GENRE_ITEMS = 100
VISIT_EVENTS = 4
USER_EVENTS = 20


def zipf(count: int, power: float) -> np.ndarray:
    shares = np.arange(1, count + 1) ** -power
    return shares / shares.sum()


def taste_shop(items: int, events: int, swap_at: int | None = None, seed: int = 0) -> Log:
    """Items belong to genres, and each user likes two. A visit stays in one genre, but for a stray click in ten.

    Users come and go, and visits overlap as on a busy site. From `swap_at` on, other items go together, while
    each stays about as popular as it was.
    """
    random, genres, visits = np.random.default_rng(seed), items // GENRE_ITEMS, events // VISIT_EVENTS
    genre_shares, rank_shares = zipf(genres, 0.6), zipf(GENRE_ITEMS, 0.9)
    active_users = max(2000, items)
    visitors = np.arange(visits) * VISIT_EVENTS // USER_EVENTS + random.integers(active_users, size=visits)
    likes = random.choice(genres, (visitors.max() + 1, 2), p=genre_shares)
    visit_genres = likes[visitors, (random.random(visits) < 0.3).astype(int)]

    visit_of = np.argsort(np.arange(events) + random.uniform(0, active_users / 4, events)) // VISIT_EVENTS
    genre = np.where(random.random(events) < 0.1, random.choice(genres, events, p=genre_shares), visit_genres[visit_of])
    chosen = genre * GENRE_ITEMS + random.choice(GENRE_ITEMS, events, p=rank_shares)
    if swap_at is not None:
        by_share, swapped = np.argsort(np.outer(genre_shares, rank_shares).ravel()), np.empty(items, int)
        swapped[by_share] = random.permuted(by_share.reshape(-1, 50), axis=1).ravel()
        chosen[swap_at:] = swapped[chosen[swap_at:]]

    (user_ids, users), (item_ids, item_rows) = (
        _in_order_of_appearance(visitors[visit_of]),
        _in_order_of_appearance(chosen),
    )
    ones, never = np.ones(events, np.float32), np.zeros(events, bool)
    return Log(user_ids, item_ids, users, item_rows, ones, never, np.arange(events), False, 0, Counter({None: events}))


def _in_order_of_appearance(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    distinct, firsts, groups = np.unique(values, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return distinct[order].astype(str).tolist(), np.argsort(order).astype(np.int32)[groups]
