"""How much the planner destroys, and how fast it is."""

import dataclasses
import functools
import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from benchmarks import hardware
from benchmarks.figures import Figure
from migwright.api.orders import Report
from migwright.hardware.allowed_states import full_layouts
from migwright.hardware.inventory import Gpu, Placement, count_devices
from migwright.hardware.node_file import GpuNode
from migwright.hardware.profiles import Profile, Table, usual_profiles
from migwright.hardware.usage import Usage
from migwright.layout.rules import Layout, Rule, rule_for
from migwright.planning.planner import PlanOptions, plan_layout

NODES, GPUS, BUSY, RUNS = 1000, 8, 0.6, 5

State = tuple[Placement, ...]
Job = tuple[Layout, GpuNode]


def destroyed() -> Iterator[Figure]:
    layouts = _full_layouts("A100-80GB", usual_profiles)
    changes = [
        (state, target[0]) for ways in layouts for state in ways for target in layouts
        if target is not ways
    ]  # fmt: skip
    plans = (
        plan_layout(_layout([target]), hardware.node([_entry("A100-80GB", state)]), PlanOptions())
        for state, target in changes
    )
    yield Figure(
        f"Instances destroyed in {len(changes)} changes",
        sum(len(plan.gpus[0].destroy) for plan in plans),
        sum(len(state) for state, _ in changes),
        "all, as mig-parted does",
        at_most=692,
    )


def speed() -> Iterator[Figure]:
    rng = random.Random(1)
    layouts = _full_layouts("H200", usual_profiles)
    nodes = [_random_node(rng, layouts) for _ in range(NODES)]
    jobs = [(_layout([rng.choice(layouts)[0] for _ in range(GPUS)]), node) for node in nodes]
    ours, plain = _race(jobs)
    what = f"Seconds to plan {NODES:,} nodes"
    yield Figure(what, ours, plain, "a plain search", at_most=plain / 2)

    # The layout with the most placements to compare, of any profiles and with room to spare.
    counts, ways = max(_every_layout("H200"), key=lambda each: each[1])
    worst = Layout((Rule(instances=counts),))
    ours, plain = _race([(worst, node) for node in nodes])
    name = " + ".join(f"{count} x {profile}" for profile, count in counts.items())
    yield Figure(f"The same, worst layout ({name}: {ways} ways)", ours, plain, "a plain search")


def _race(jobs: Sequence[Job]) -> tuple[float, float]:
    def planner() -> list[int]:
        return [len(plan_layout(layout, node, PlanOptions()).disturbed) for layout, node in jobs]

    def plain() -> list[int]:
        return [
            sum(_plain_search(rule_for(gpu, layout.rules), gpu, node.usage) for gpu in node.gpus)
            for layout, node in jobs
        ]

    assert planner() == plain(), "the two searches evict different numbers of pods"
    times = [(_cold_seconds(planner), _cold_seconds(plain)) for _ in range(RUNS)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return ours, theirs


def _plain_search(rule: Rule | None, gpu: Gpu, usage: Usage) -> int:
    """Try every placement, remember nothing, and return the pods that the best one evicts."""
    assert rule is not None
    wanted = [gpu.profile(name) for name, count in rule.instances.items() for _ in range(count)]
    pods = {(p.profile, p.start): len(usage.on(gpu, p.start)) for p in gpu.placements}

    def cost(way: list[tuple[str, int]]) -> tuple[int, int]:
        gone = pods.keys() - set(way)
        return sum(pods[each] for each in gone), len(gone)

    return min(map(cost, _ways(wanted, [], 0)))[0]


def _ways(
    wanted: Sequence[Profile], placed: list[tuple[str, int]], used: int
) -> Iterator[list[tuple[str, int]]]:
    if len(placed) == len(wanted):
        yield placed
        return
    profile = wanted[len(placed)]
    after = placed[-1][1] if placed and placed[-1][0] == profile.name else -1  # Equals in order.
    for start in profile.starts:
        if start > after and not used & profile.span(start):
            yield from _ways(wanted, [*placed, (profile.name, start)], used | profile.span(start))


def _cold_seconds(work: Callable[[], object]) -> float:
    for each in gc.get_objects():
        if isinstance(each, functools._lru_cache_wrapper):
            each.cache_clear()
    gc.collect()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _full_layouts(model: str, choose: Callable[[Table], Table]) -> list[list[State]]:
    table = hardware.CATALOGUE.find(model).profiles
    return full_layouts(table, choose(table))


def _every_layout(model: str) -> Iterator[tuple[dict[str, int], int]]:
    table = hardware.CATALOGUE.find(model).profiles
    states = {
        tuple(each for n, each in enumerate(state) if part >> n & 1)
        for ways in full_layouts(table, table)
        for state in ways
        for part in range(1, 1 << len(state))
    }
    alike: dict[tuple[tuple[str, int], ...], int] = {}
    for counts in sorted(tuple(sorted(count_devices(state).items())) for state in states):
        alike[counts] = alike.get(counts, 0) + 1
    return ((dict(counts), ways) for counts, ways in alike.items())


def _layout(targets: Sequence[State]) -> Layout:
    return Layout(
        tuple(Rule(devices=(n,), instances=count_devices(each)) for n, each in enumerate(targets))
    )


def _entry(model: str, state: State, pods: Callable[[], list[str]] = list) -> dict[str, object]:
    instances = [{"profile": p.profile, "start": p.start, "pods": pods()} for p in state]
    return {"model": model, "instances": instances}


def _random_node(rng: random.Random, layouts: list[list[State]]) -> GpuNode:
    def pods() -> list[str]:
        return [f"ml/{rng.getrandbits(64)}"] * (rng.random() < BUSY)

    states = [state for ways in layouts for state in ways]
    node = hardware.node(_entry("H200", rng.choice(states), pods) for _ in range(GPUS))
    # As the controller has them: read from a report of their own.
    report = Report.from_stored(Report(boot_id="", gpus=node.gpus).compact())
    return dataclasses.replace(node, gpus=report.gpus)
