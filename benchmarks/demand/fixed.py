"""The days in which nothing is cut: fixed layouts, and slices with no positions at all."""

import heapq
from collections.abc import Sequence

from benchmarks.demand.traces import DAY, GPUS, NODES, SLICES, Day, Job

Counts = tuple[int, ...]
"""Of 1g, 2g and 3g instances."""


def layout(jobs: Sequence[Job], patience: float, counts: Counts) -> Day:
    starts: dict[Job, float] = {}
    for slices, count in enumerate(counts, start=1):
        starts |= _queue([job for job in jobs if job.slices == slices], patience, count)
    return Day(starts)


def best_in_hindsight(jobs: Sequence[Job], patience: float, options: set[Counts]) -> Day:
    """Each GPU may have its own layout. Profiles do not interact, so each is tried alone."""
    fleets: set[Counts] = {(0, 0, 0)}
    for _ in range(NODES * GPUS):
        fleets = {(a + x, b + y, c + z) for a, b, c in fleets for x, y, z in options}
    worth = []
    for index, counts in enumerate(zip(*fleets, strict=True)):
        own = [job for job in jobs if job.slices == index + 1]
        worth.append({n: Day(_queue(own, patience, n)).slice_hours for n in set(counts)})
    best = max(sorted(fleets), key=lambda fleet: sum(map(dict.__getitem__, worth, fleet)))
    return layout(jobs, patience, best)


def pool(jobs: Sequence[Job], patience: float) -> Day:
    """No fragmentation and no delay: a pod starts once the fleet has that many slices free."""
    free = NODES * GPUS * SLICES
    starts: dict[Job, float] = {}
    waiting: list[Job] = []
    events = [(job.arrives, False, job) for job in jobs]
    while events and events[0][0] < DAY:
        now, ends, job = heapq.heappop(events)
        free += job.slices * ends
        waiting += [job] * (not ends)
        for each in waiting if free else ():
            if each.slices <= free and now - each.arrives <= patience:
                free, starts[each] = free - each.slices, now
                heapq.heappush(events, (now + each.lasts, True, each))
        waiting = [j for j in waiting if j not in starts and now - j.arrives <= patience]
    return Day(starts)


def _queue(jobs: Sequence[Job], patience: float, instances: int) -> dict[Job, float]:
    free_at, starts = [0.0] * instances, {}
    for job in jobs if instances else ():
        start = max(job.arrives, free_at[0])
        if start - job.arrives <= patience and start < DAY:
            starts[job] = start
            heapq.heapreplace(free_at, start + job.lasts)
    return starts
