"""The live cluster, seen through the controller's own eyes."""

import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path

from migwright.api import labels
from migwright.api.conditions import Reason, Verdict
from migwright.api.miglayout import Policy
from migwright.api.settings import Settings
from migwright.cli.common import fail, failing_on
from migwright.controller.fleet import Fleet
from migwright.hardware.node_file import GpuNode
from migwright.kube import client
from migwright.layout.files import NamedLayout
from migwright.layout.rules import Problem
from migwright.lifecycle import holders, readings


@contextlib.asynccontextmanager
async def connected(kubeconfig: Path | None, context: str | None) -> AsyncIterator[client.Api]:
    with failing_on(client.ApiError):
        async with client.connect("kubectl-mig", kubeconfig=kubeconfig, context=context) as api:
            try:
                yield api
            except client.ApiError as error:
                if error.status == 404 and labels.GROUP in str(error):
                    fail("this cluster has no MigNodes: install migwright's chart first")
                raise


async def read_fleet(api: client.Api) -> Fleet:
    fleet = Fleet(Settings(), lambda _: None)
    await fleet.discover(api)
    for mirror in fleet.mirrors:
        await mirror.resync(api)
    return fleet


async def selected_nodes(
    named: NamedLayout, kubeconfig: Path | None, context: str | None
) -> list[GpuNode | tuple[str, Problem]]:
    """The nodes that would get this layout. One that only a label selects is planned on all."""
    async with connected(kubeconfig, context) as api:
        fleet = await read_fleet(api)
    nodes = sorted((n for n in fleet.gpu_nodes() if not n.opted_out), key=lambda node: node.name)
    chosen = [
        node
        for node in nodes
        if node.config_label == named.name
        or (not node.config_label and named.selector and named.selector.matches(node.labels))
    ]
    names = [node.name for node in (chosen if chosen or named.selector else nodes)]
    return [_gpu_node(fleet, name, named.policy or Policy()) for name in names]


def _gpu_node(fleet: Fleet, name: str, policy: Policy) -> GpuNode | tuple[str, Problem]:
    if name not in fleet.mig_nodes.items:
        message = f"Node {name} has no MigNode yet. Check that the controller runs."
        return name, Problem(reason=Reason.AGENT_UNAVAILABLE.value, message=message)
    seen = fleet.observe(name, datetime.now(UTC))
    report = readings.current_report(seen)
    if isinstance(report, Verdict):
        return name, Problem(reason=str(report.reason), message=report.message)
    if seen.record.strategy is None:
        message = f"Node {name}: the device plugin's strategy is unknown. Set the chart value."
        return name, Problem(reason=Reason.STRATEGY_UNKNOWN.value, message=message)
    foreseen = holders.with_foreseen_refusals(seen)
    return holders.gpu_node(foreseen, report, seen.record.strategy, policy.disruption)
