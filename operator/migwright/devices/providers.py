"""Which provider a node has."""

from collections.abc import Sequence

from migwright.api.orders import Report
from migwright.devices import dra
from migwright.devices.dra import Dra
from migwright.devices.plugin import DevicePlugin
from migwright.devices.provider import Provider
from migwright.hardware.inventory import GpuState
from migwright.hardware.strategy import Strategy
from migwright.view.objects import Pod
from migwright.view.observed import Observed

_PLUGIN, _DRA = DevicePlugin(), Dra()
ALL: tuple[Provider, ...] = (_PLUGIN, _DRA)
"""Holders are asked of all, since a pod keeps its device after its provider has gone."""


def of(seen: Observed) -> Provider:
    return _DRA if dra.is_in_use(seen) else _PLUGIN


def pods(seen: Observed) -> list[Pod]:
    """The provider's own pods, as far as migwright can pause them."""
    provides = of(seen).provides
    return [pod for pod in seen.live_pods.values() if pod.provides is provides]


def shortfall(
    seen: Observed, report: Report, strategy: Strategy, targets: Sequence[GpuState]
) -> str:
    """What is amiss with the devices on offer. Those of a `modeOnly` GPU are another tool's."""
    ours = [each.uuid for each in targets if not each.mode_only]
    return "" if targets and not ours else of(seen).shortfall(seen, report, strategy, ours)
