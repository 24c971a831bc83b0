"""Compares arms with a confidence sequence, which holds however often someone looks. The unit is the user.

The boundary is the normal mixture of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas, "Time-uniform central limit
theory and asymptotic confidence sequences" (2024). Its time is the precision of the lift and not the number of users,
so it also advances while the same users' totals grow, and needs no tuning to how rare or heavy-tailed a goal is.

A difference must stand out under two variances. Each arm's own keeps one large user from making a winner. The pooled
one keeps a small arm from losing only because it has met no large user yet.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.records import Doubles, Flags, Longs, Rows

USERS, TOTAL, SQUARES = range(3)  # the columns of `sums_of`
ERROR = 0.05  # the chance of ever being wrong, shared by the arms after the control
FEWEST_USERS = 30  # in an arm, before its variance is trusted

_MIXTURE_LIFT = 0.2  # the standard deviation of the mixture; intervals are then tightest at a width near this
_SPLIT_ERROR = 0.001
_SPLIT_CONCENTRATION = 100


class Lift(NamedTuple):
    """0.1 is 10% more per user than the control."""

    estimate: float = math.nan
    low: float = -math.inf
    high: float = math.inf


class _Pair(NamedTuple):
    """The variances are those of the means. `boundary` is in squared standard errors, and NaN while unknown."""

    mean: Doubles
    base_mean: Doubles
    variance: Doubles
    base_variance: Doubles
    pooled_variance: Doubles  # of the difference
    boundary: Doubles


def sums_of(arms: Rows | Longs, figures: Doubles, count_of_arms: int) -> Doubles:
    """One row for each arm, from one figure for each user. The sums of separate groups of users can be added."""
    with np.errstate(over="ignore"):
        weights = None, figures, np.square(figures, dtype=float)
    return np.stack([np.bincount(arms, each, count_of_arms) for each in weights], axis=1, dtype=float)


def lifts(sums: Doubles) -> list[Lift]:
    """One for each arm after the control."""
    return [lift_of(sums, arm, 0) for arm in range(1, len(sums))]


@np.errstate(all="ignore")
def lift_of(sums: Doubles, arm: int, base: int) -> Lift:
    """The interval has every ratio r for which `mean - r * base_mean` is inside the boundary, as in Fieller's."""
    mean, base_mean, variance, base_variance, pooled, boundary = _pair(sums[arm], sums[base], len(sums))
    estimate = float(mean / base_mean - 1) if 0 < base_mean < math.inf else math.nan
    if not (base_mean >= 0 and np.isfinite(boundary)):
        return Lift(estimate)
    low, high = _roots(base_mean**2 - boundary * base_variance, mean * base_mean, mean**2 - boundary * variance)
    if mean >= 0:  # the pooled variance is r times its value at r = 1, as that of a count would be
        least, most = _roots(base_mean**2, mean * base_mean + boundary * pooled / 2, mean**2)
        low = max(0.0, min(low, least))
        high = max(high, most)
    return Lift(estimate, low - 1, high - 1)


@np.errstate(all="ignore")
def beats(sums: Doubles) -> Flags:
    """At [..., a, b], whether the interval of arm a over arm b is above 0. `sums` may have leading axes."""
    pair = _pair(sums[..., :, None, :], sums[..., None, :, :], sums.shape[-2])
    variance = np.maximum(pair.variance + pair.base_variance, pair.pooled_variance)
    return np.asarray(pair.mean - pair.base_mean > np.sqrt(pair.boundary * variance))


def is_winner(sums: Doubles) -> Flags:
    """For each arm, whether it beats every other.

    To be named wrongly, an arm must beat the truly best one, or be that one and beat an equal. So only the pairs that
    include the best arm can cause an error, and they are as many as those that include the control.
    """
    return np.asarray(beats(sums).sum(axis=-1) == sums.shape[-2] - 1)


def is_split_wrong(users_by_arm: Sequence[float] | Doubles | Longs, shares: Sequence[float]) -> bool:
    """The Dirichlet-multinomial test of Lindon and Malek, "Anytime-valid inference for multinomial count data" (2022).

    Of sound splits, at most one in a thousand is ever called wrong.
    """
    evidence = math.lgamma(_SPLIT_CONCENTRATION) - math.lgamma(_SPLIT_CONCENTRATION + sum(users_by_arm))
    for users, share in zip(users_by_arm, shares, strict=True):
        prior = _SPLIT_CONCENTRATION * share
        evidence += math.lgamma(prior + users) - math.lgamma(prior) - users * math.log(share)
    return bool(evidence > -math.log(_SPLIT_ERROR))


def moments(sums: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """Users, their mean, and the sum of squared deviations, with one of the mean's size added so that it is not 0."""
    mean = sums[..., TOTAL] / sums[..., USERS]
    return sums[..., USERS], mean, sums[..., SQUARES] - mean * sums[..., TOTAL] + mean**2


def _pair(sums: Doubles, base_sums: Doubles, count_of_arms: int) -> _Pair:
    users, mean, spread = moments(sums)
    base_users, base_mean, base_spread = moments(base_sums)
    pooled = (spread + base_spread) / (users * base_users)
    joint_mean = (sums[..., TOTAL] + base_sums[..., TOTAL]) / (users + base_users)
    time = (_MIXTURE_LIFT * joint_mean) ** 2 / pooled  # the paper's t times rho squared
    boundary = 2 * (1 + 1 / time) * np.log(np.sqrt(time + 1) * (count_of_arms - 1) / ERROR)
    boundary = np.where(np.minimum(users, base_users) >= FEWEST_USERS, boundary, np.nan)
    return _Pair(mean, base_mean, spread / users**2, base_spread / base_users**2, pooled, boundary)


def _roots(a: Doubles, b: Doubles, c: Doubles) -> tuple[float, float]:
    """The ends of the r with a r^2 - 2 b r + c <= 0. If a <= 0, the part that reaches up to infinity."""
    root = np.sqrt(np.maximum(b * b - a * c, 0))
    if a > 0:
        return float((b - root) / a), float((b + root) / a)
    return float(c / (b + root)) if c > 0 and b >= 0 else -math.inf, math.inf
