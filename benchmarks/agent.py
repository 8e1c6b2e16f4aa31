"""An agent at rest on an 8-GPU node: alone, and while 500 other MigNodes come."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from benchmarks import processes, sandboxes
from benchmarks.figures import Figure
from benchmarks.hardware import h200, mig_layout
from migwright.api import labels
from migwright.sandbox import audit
from migwright.sandbox.handle import Sandbox

SECONDS = 120  # Two readings of the driver, and one renewal of the watch.
OTHERS = 500


class Rest(NamedTuple):
    peak_mib: float
    cpu_percent: float
    requests: int
    writes: int


def measure() -> Iterator[Figure]:
    with sandboxes.running() as sandbox:
        sandboxes.join(sandbox, "gpu", [h200()] * 8, labels={"layout": "agent"})
        sandboxes.apply_and_wait(sandbox, mig_layout("agent", {"instances": {"1g": 5, "2g": 1}}))
        (agent,) = (p for p in psutil.Process().children(recursive=True) if "agent" in p.cmdline())
        alone = _watch(sandbox, agent)
        others = [
            {
                "apiVersion": labels.API_VERSION,
                "kind": "MigNode",
                "metadata": {"name": f"other-{n}"},
                "spec": {},
            }
            for n in range(OTHERS)
        ]
        with ThreadPoolExecutor() as thread:
            coming = thread.submit(sandboxes.apply, sandbox, *others)
            among_many = _watch(sandbox, agent)
            coming.result()

    yield Figure("Peak MiB, with its children", alone.peak_mib, at_most=120)
    yield Figure("% of a core at rest", alone.cpu_percent, at_most=0.5)
    what = f"API requests in {SECONDS} s, with {OTHERS} other nodes"
    yield Figure(what, among_many.requests, alone.requests, "alone", at_most=alone.requests)
    yield Figure("% of a core, with those", among_many.cpu_percent, alone.cpu_percent, "alone")
    yield Figure("Writes at rest by either process, but the Lease", alone.writes, at_most=0)


def _watch(sandbox: Sandbox, agent: psutil.Process) -> Rest:
    peak, cpu, end = 0.0, processes.cpu_seconds(agent), time.monotonic() + SECONDS
    with audit.recording(sandbox) as requests:
        while time.monotonic() < end:
            peak = max(peak, processes.resident_mib(agent))
            time.sleep(0.01)
    return Rest(
        peak,
        100 * (processes.cpu_seconds(agent) - cpu) / SECONDS,
        sum(each.user == "migwright-agent" for each in requests),
        sum(each.writes for each in requests),
    )
