"""What must hold on a large fleet, or when a watch goes quiet."""

import asyncio
import json
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime

import pytest

from migwright.api.conditions import Phase, Verdict
from migwright.api.miglayout import MigLayoutStatus
from migwright.kube import client, probes, watching
from migwright.layout.files import from_mig_layout
from migwright.lifecycle.rollup import layout_status
from migwright.sandbox.control_plane import free_ports
from support.build import mig_layout
from support.scenes import HALVED


def test_a_layout_of_5000_stalled_nodes_keeps_a_small_status():
    names = [f"ip-10-0-{n}.eu-central-1.compute.internal" for n in range(5000)]
    verdicts = {name: Verdict(Phase.STALLED, "GpuInUse", name * 100) for name in names}

    status = layout_status(
        from_mig_layout(mig_layout("all", HALVED)),
        verdicts,
        names,
        previous=MigLayoutStatus(),
        generation=1,
        now=datetime.now(UTC),
    )

    assert (status.stalled, len(json.dumps(status.to_json())) < 5000) == (5000, True)


async def test_the_probe_fails_while_a_watch_owes_what_a_list_has_found(monkeypatch):
    mirror = watching.Mirror(client.NODES, dict, lambda *_: None)
    node = {"metadata": {"name": "a", "resourceVersion": "7"}}
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def probe():
        with urllib.request.urlopen(f"http://{address}/healthz") as page:
            return page.status

    async with probes.serving(address, lambda: watching.ailment([mirror])):
        with monkeypatch.context() as past:
            past.setattr(time, "monotonic", lambda: -watching.DEAD_SECONDS)
            mirror.put(node)
        with pytest.raises(urllib.error.HTTPError, match="503"):
            await asyncio.to_thread(probe)

        mirror.watched("MODIFIED", node)
        assert await asyncio.to_thread(probe) == 200
