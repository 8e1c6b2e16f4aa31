"""One change of one node, with instant timing: how long it takes, and what it writes."""

import statistics
import time
from collections.abc import Iterator

from benchmarks import sandboxes
from benchmarks.figures import Figure
from benchmarks.hardware import h200, mig_layout
from migwright.documents import Json
from migwright.sandbox import audit
from migwright.sandbox.handle import Sandbox

ROUNDS = 9
SEVEN, WITH_A_2G = {"1g": 7}, {"1g": 5, "2g": 1}


def measure() -> Iterator[Figure]:
    with sandboxes.running() as sandbox:
        yield from _latency(sandbox)
        yield from _writes(sandbox)


def _latency(sandbox: Sandbox) -> Iterator[Figure]:
    sandboxes.join(sandbox, "idle", [h200()] * 8, labels={"layout": "idle"})
    changes, repeats = [], []
    for number in range(ROUNDS):
        layout = mig_layout("idle", {"instances": SEVEN if number % 2 else WITH_A_2G})
        changes.append(_seconds(sandbox, layout))
        instances = sum(len(card.instances) for card in sandbox.host("idle").machine.read().cards)
        assert instances == 8 * sum(layout["spec"]["gpus"][0]["instances"].values())
        repeats.append(_seconds(sandbox, layout))
    ours, nothing = statistics.median(changes), statistics.median(repeats)
    what = "Seconds from apply to Ready, median"
    yield Figure(what, ours, nothing, "with nothing to change", at_most=8 * nothing)
    yield Figure("The same, slowest", max(changes))


def _writes(sandbox: Sandbox) -> Iterator[Figure]:
    full = [{"profile": "1g", "start": n, "pods": [f"pod-{n}"]} for n in range(7)]
    gpus = [{"model": "H200", "instances": full}]  # So the evicted pods can only come back here.
    sandbox.send("leave", node="idle")
    sandboxes.join(sandbox, "busy", gpus, labels={"layout": "busy"})
    writes, dry_runs = [], []
    for _ in range(ROUNDS):
        sandboxes.apply_and_wait(sandbox, mig_layout("busy", {"instances": SEVEN}))
        sandbox.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=2m")
        with audit.recording(sandbox) as requests:
            for _ in range(2):  # The second changes nothing, and lets the last writes be logged.
                sandboxes.apply_and_wait(sandbox, mig_layout("busy", {"instances": WITH_A_2G}))
        evictions = sum(r.writes and r.resource == "pods/eviction" for r in requests)
        assert evictions >= 2
        writes.append(sum(each.writes for each in requests) - 2)
        dry_runs.append(sum(each.dry_run for each in requests))
    what = "API writes for a change, beside its 2 evictions, median"
    yield Figure(what, statistics.median(writes), at_most=25)
    yield Figure("The same, most", max(writes))
    yield Figure("Evictions tried as dry runs, which store nothing", statistics.median(dry_runs))


def _seconds(sandbox: Sandbox, layout: Json) -> float:
    began = time.perf_counter()
    sandboxes.apply_and_wait(sandbox, layout)
    return time.perf_counter() - began
