"""The memory of each slice, from the agent's last reading: a scrape never opens the GPU."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from migwright.agent.worker import Agent
from migwright.hardware.strategy import plain_device

# UUID and GPU_I_ID are spelt as dcgm-exporter spells them, to join with its series.
_LABELS = ["node", "gpu", "UUID", "GPU_I_ID", "profile", "namespace", "pod", "container"]


class SliceMemory(Collector):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def collect(self) -> Iterator[Metric]:
        used, total = (
            GaugeMetricFamily(f"migwright_slice_memory_{name}_bytes", help_, labels=_LABELS)
            for name, help_ in (("used", "Memory in use on a slice."), ("total", "All its memory."))
        )
        holders: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
        for each in self._agent.allocations:
            for device in each.ids:
                holders[plain_device(device)].add((*each.pod.split("/"), each.container))
        for gauge in self._agent.memory:
            where = (self._agent.name, str(gauge.gpu), gauge.gpu_uuid, str(gauge.id), gauge.profile)
            users = {user for device in gauge.devices for user in holders[device]}
            for user in sorted(users) or [("", "", "")]:
                used.add_metric((*where, *user), gauge.used)
                total.add_metric((*where, *user), gauge.total)
        yield from (used, total)
