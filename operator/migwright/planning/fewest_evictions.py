"""Picks one option for each GPU of a node, so that together they disturb the fewest pods.

A pod with devices on several GPUs is evicted only once, so the best option for one GPU depends on
the others. The search goes from GPU to GPU. All that later GPUs need to know of earlier choices is
which of their own pods are evicted already, so it keeps one best partial answer for each such set.
There are few of those unless many pods span GPUs. The problem is a kind of set cover, so for that
case the search has a limit, and says when it has reached it.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from migwright.hardware.allowed_states import union
from migwright.hardware.usage import Holder

MAX_STEPS = 200_000
"""How many times, on one node, an option may be added to a partial answer."""


class Option(NamedTuple):
    disturbed: frozenset[Holder]
    destroyed: int
    """How many instances go."""


class Choice(NamedTuple):
    indices: tuple[int, ...]
    """The option that each GPU takes. Among equals, earlier options are preferred."""
    exact: bool


def choose(gpus: Sequence[Sequence[Option]]) -> Choice:
    """Minimise the holders that cannot be evicted, then all holders, then destroyed instances."""
    bits: dict[Holder, int] = {}
    masks = tuple(
        tuple(
            (sum(bits.setdefault(h, 1 << len(bits)) for h in each.disturbed), each.destroyed)
            for each in options
        )
        for options in gpus
    )
    return _choose(masks, sum(bit for holder, bit in bits.items() if holder.blocker))


# From here on, a set of holders is a bit mask, and an option is its holders and `destroyed`.
_Options = tuple[tuple[int, int], ...]


class _Partial(NamedTuple):
    """Options for the first few GPUs. The order of the fields makes the best one the least."""

    blockers: int
    holders: int
    destroyed: int
    indices: tuple[int, ...]
    disturbed: int


@functools.lru_cache(maxsize=256)
def _choose(gpus: tuple[_Options, ...], blockers: int) -> Choice:
    useful = [_undominated(options) for options in gpus]
    # Whoever all of a GPU's options disturb goes anyway, and costs the other GPUs nothing.
    certain = union([functools.reduce(operator.and_, (h for h, _ in each)) for each in gpus])
    reach = [union([holders for _, holders, _ in options]) & ~certain for options in useful]

    def search(steps: int, bound: _Partial | None) -> tuple[_Partial | None, bool]:
        partials, exact = [_Partial(0, 0, 0, (), certain)], True
        for position, options in enumerate(useful):
            later = union(reach[position + 1 :])
            width = max(1, steps // (len(useful) - position) // len(options))
            if len(partials) > width:
                partials, exact = sorted(partials)[:width], False
            steps -= len(partials) * len(options)
            best: dict[int, _Partial] = {}
            for _, _, destroyed, indices, disturbed in partials:
                for index, holders, more in options:
                    everyone = disturbed | holders
                    cost = (everyone & blockers).bit_count(), everyone.bit_count(), destroyed + more
                    if bound and cost > bound[:3]:
                        continue
                    grown = _Partial(*cost, (*indices, index), everyone)
                    if grown < best.setdefault(everyone & later, grown):
                        best[everyone & later] = grown
            partials = list(best.values())
        return min(partials, default=None), exact

    # With no steps to spare, it takes the cheapest option for each GPU in turn. That is already
    # exact if no pod spans GPUs, and otherwise gives a cost that the full search need not exceed.
    greedy, exact = search(0, None)
    assert greedy is not None
    better, exact = (None, True) if exact else search(MAX_STEPS, greedy)
    return Choice(min(greedy, better or greedy).indices, exact)


def _undominated(options: _Options) -> list[tuple[int, int, int]]:
    """Number the options, and drop each that is nowhere better than an earlier one."""
    kept: list[tuple[int, int, int]] = []
    for index, (holders, destroyed) in enumerate(options):
        if not any(not others & ~holders and fewer <= destroyed for _, others, fewer in kept):
            kept.append((index, holders, destroyed))
    return kept
