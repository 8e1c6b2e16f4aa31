"""Which sets of GPU instances a table allows, and where they can stand.

Sums do not decide that: 3g + 3g + 1g is seven compute slices, yet nine units wide. The search is
exhaustive, which is cheap: a 7-slice GPU has 2,319 states in all.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from migwright.hardware.inventory import Placement, by_start
from migwright.hardware.profiles import MAX_STARTS, MEDIA_ENGINES, Profile, Table, whole_gpu


@dataclasses.dataclass(frozen=True)
class Shape:
    """A GPU instance that has no position yet."""

    profile: Profile
    compute: tuple[int, ...]

    def at(self, start: int) -> Placement:
        return Placement(profile=self.profile.name, start=start, compute=self.compute)


Wanted = tuple[Shape, ...]
# How many MIG devices there are of each profile and number of compute slices.
Devices = Mapping[tuple[Profile, int], int]


def pack(devices: Devices) -> Wanted:
    """Put MIG devices into as few GPU instances as hold them."""
    instances: list[tuple[Profile, list[int]]] = []
    widest_first = sorted(devices, key=lambda key: (-key[0].size, key[0].name, -key[1]))
    for profile, compute in widest_first:
        for _ in range(devices[profile, compute]):
            for own, parts in instances:
                if own.name == profile.name and sum(parts) + compute <= profile.slices:
                    parts.append(compute)
                    break
            else:
                instances.append((profile, [compute]))
    return tuple(Shape(profile, tuple(parts)) for profile, parts in instances)


def over_limit(wanted: Wanted) -> Profile | None:
    counts = Counter(shape.profile for shape in wanted)
    return next((each for each, count in counts.items() if count > each.max_instances), None)


def short_engine(table: Table, wanted: Wanted) -> tuple[str, int, int] | None:
    """Return a media engine with how many are needed and present, if there are too few."""
    total = whole_gpu(table).engines
    if total is None:
        return None
    for engine in MEDIA_ENGINES:
        needed = sum(getattr(shape.profile.engines, engine, 0) for shape in wanted)
        if needed > getattr(total, engine):
            return engine, needed, getattr(total, engine)
    return None


@functools.lru_cache(maxsize=4096)
def arrangements(table: Table, wanted: Wanted) -> tuple[tuple[Placement, ...], ...]:
    """Every way to place the instances, those that leave most room for large profiles first."""
    if len(wanted) > MAX_STARTS or over_limit(wanted) or short_engine(table, wanted):
        return ()
    found = [(by_start(placed), used) for placed, used in _place(list(Counter(wanted).items()), 0)]

    def rank(candidate: tuple[tuple[Placement, ...], int]) -> tuple[list[int], list[Any]]:
        placed, used = candidate
        fixed_order = [(each.start, each.profile, each.compute) for each in placed]
        return [-starts for starts in _room(table, used)], fixed_order

    return tuple(placed for placed, _ in sorted(found, key=rank))


def nearest_fit(table: Table, devices: Devices) -> Devices:
    """The part of `devices` that fits and keeps the most compute slices, then the most kinds."""
    keys = list(devices)

    def grow(chosen: dict[tuple[Profile, int], int]) -> Iterator[Devices]:
        if len(chosen) == len(keys):
            yield chosen
            return
        key = keys[len(chosen)]
        for count in range(devices[key] + 1):
            larger = chosen | {key: count}
            if not arrangements(table, pack(larger)):
                break
            yield from grow(larger)

    def worth(part: Devices) -> tuple[int, int, int]:
        slices = sum(compute * count for (_, compute), count in part.items())
        return slices, sum(map(bool, part.values())), sum(part.values())

    return max(grow({}), key=worth)


def _place(groups: list[tuple[Shape, int]], used: int) -> Iterator[tuple[list[Placement], int]]:
    if not groups:
        yield [], used
        return
    (shape, count), *rest = groups
    profile = shape.profile
    clear = [start for start in profile.starts if not used & profile.span(start)]
    for starts in itertools.combinations(clear, count):
        taken = sum(profile.span(start) for start in starts)
        if taken.bit_count() == count * profile.size:  # A carry means that two overlap.
            for placed, total in _place(rest, used | taken):
                yield [*map(shape.at, starts), *placed], total


def _room(table: Table, used: int) -> list[int]:
    """Count the clear starts of each plain profile, largest first."""
    plain = [profile for profile in table if not profile.suffix]
    plain.sort(key=lambda profile: (profile.slices, profile.size), reverse=True)
    return [sum(not used & each.span(start) for start in each.starts) for each in plain]
