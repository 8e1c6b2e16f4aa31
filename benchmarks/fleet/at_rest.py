"""What a controller costs when nothing changes, at two sizes of fleet."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks import processes
from benchmarks.figures import Figure
from benchmarks.fleet import cluster
from benchmarks.fleet.cluster import Cluster
from migwright.kube.client import NODES, STRATEGIC
from migwright.sandbox import audit

SMALL, LARGE = 500, 5000
REST_SECONDS = 60
HEARTBEAT_SECONDS = 300  # A kubelet posts its Node's status this often when nothing changes.


class Cost(NamedTuple):
    peak_mib: float
    ready_seconds: float
    cpu_percent: float
    generator_percent: float
    writes: int


def measure() -> Iterator[Figure]:
    small, large = asyncio.run(_both())
    at, against = f"{LARGE:,} nodes and {10 * LARGE:,} pods", f"{SMALL} nodes"
    yield Figure(f"{at}: peak MiB", large.peak_mib, small.peak_mib, against, at_most=400)
    yield Figure("Seconds until ready", large.ready_seconds, small.ready_seconds, against, 30)
    yield Figure("% of a core at rest", large.cpu_percent, small.cpu_percent, against, at_most=2)
    growth = max(a / b for a, b in zip(large[:3], small[:3], strict=True))
    yield Figure("The most that one of these grew, times", growth, at_most=LARGE / SMALL)
    yield Figure("Writes at rest, but the Lease", large.writes, small.writes, against, at_most=0)
    yield Figure(
        "The load generator's % of a core",
        large.generator_percent,
        small.generator_percent,
        against,
    )


async def _both() -> list[Cost]:
    async with cluster.running() as running:
        return [await _cost(running, size) for size in (SMALL, LARGE)]


async def _cost(fleet: Cluster, size: int) -> Cost:
    await fleet.grow(size)
    began = time.monotonic()
    async with fleet.controller() as controller:
        ready = time.monotonic() - began
        await fleet.plane.until("every node to be counted as ready", fleet.is_ready)
        ours, generator = processes.cpu_seconds(controller), time.process_time()
        with audit.recording(fleet.sandbox) as requests:
            seconds = await _heartbeats(fleet)
        return Cost(
            _peak_mib(controller.pid),
            ready,
            100 * (processes.cpu_seconds(controller) - ours) / seconds,
            100 * (time.process_time() - generator) / seconds,
            sum(each.writes for each in requests),
        )


async def _heartbeats(fleet: Cluster) -> float:
    began, interval = time.monotonic(), HEARTBEAT_SECONDS / len(fleet.nodes)
    for number, name in enumerate(itertools.islice(fleet.nodes, int(REST_SECONDS / interval)), 1):
        beat = {"type": "Ready", "lastHeartbeatTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        patch = {"status": {"conditions": [beat]}}
        await fleet.api.patch(NODES, name, patch, "status", type=STRATEGIC)
        await asyncio.sleep(began + number * interval - time.monotonic())
    return time.monotonic() - began


def _peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
