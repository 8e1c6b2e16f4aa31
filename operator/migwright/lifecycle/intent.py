"""What a node should do next: restore what it lost, move to its layout, or cut for demand."""

import dataclasses
from collections.abc import Sequence

from migwright.api.conditions import Phase, Reason, Verdict
from migwright.api.mignode import Purpose
from migwright.api.orders import Report
from migwright.hardware.inventory import Gpu, GpuState
from migwright.hardware.node_file import GpuNode
from migwright.layout.rules import Problem
from migwright.lifecycle import holders
from migwright.lifecycle.observed import Observed
from migwright.lifecycle.sources import Source
from migwright.planning.planner import Plan, Terms, plan_layout, plan_states


@dataclasses.dataclass(frozen=True)
class Intent:
    source: Source
    node: GpuNode
    plan: Plan
    purpose: Purpose = Purpose.LAYOUT

    @property
    def restoring(self) -> bool:
        return self.purpose is Purpose.RESTORE

    def endpoints(self) -> tuple[tuple[GpuState, ...], tuple[GpuState, ...]]:
        """The states before and after. A reboot also empties the GPUs that no rule names."""
        targets = {target.uuid: target for target in self.plan.targets}
        gpus = [
            gpu
            for gpu in self.node.gpus
            if gpu.uuid in targets or (self.plan.reboots and gpu.mig_capable)
        ]
        return tuple(g.state for g in gpus), tuple(targets.get(g.uuid, g.state) for g in gpus)


def intend(seen: Observed, report: Report, source: Source) -> Intent | Verdict:
    def stalled(reason: str, message: str) -> Verdict:
        return seen.verdict(Phase.STALLED, reason, message)

    if source.trouble and source.is_missing:
        return stalled(source.trouble.reason, source.trouble.message)
    strategy = seen.record.strategy
    if strategy is None:
        return stalled(
            Reason.STRATEGY_UNKNOWN,
            "it has no label nvidia.com/mig.strategy, so the device plugin's strategy is unknown. "
            "Set the chart value `strategy`.",
        )
    policy = source.policy.disruption
    node = holders.gpu_node(seen, report, strategy, policy)
    terms = Terms(drain=policy.evict == "Node", mode_stuck=seen.record.stuck_mode is not None)
    plan = None if source.trouble else plan_layout(source.layout, node, terms)
    matches = plan and not plan.errors and not any(gpu.changes for gpu in plan.gpus)

    if not matches and (lost := _lost_states(seen, node.gpus)):
        # Pods that wait for their devices to come back are no reason to drain the node.
        restore = plan_states(lost, node, dataclasses.replace(terms, drain=False))
        if any(gpu.changes for gpu in restore.gpus):
            return Intent(source, node, restore, Purpose.RESTORE)
    if source.trouble:
        return stalled(source.trouble.reason, source.trouble.message)
    assert plan is not None
    if plan.errors:
        return stalled(Reason.INVALID_LAYOUT, f"{source.ref} is invalid: {_list(plan.errors)}")
    if matches and (cut := seen.record.open_cut):
        recut = plan_states((*plan.targets, *cut.targets), node, Terms())
        return Intent(source, node, recut, Purpose.DEMAND)
    return Intent(source, node, plan)


def _lost_states(seen: Observed, gpus: Sequence[Gpu]) -> tuple[GpuState, ...]:
    """The last verified placements, if a boot or a driver reload has taken them away."""
    verified, stall = seen.record.verified, seen.record.stall
    if verified is None or (stall and stall.restore_of_boot == seen.node.boot_id):
        return ()
    had_instances = any(state.placements for state in verified.gpus)
    reloaded = had_instances and not any(gpu.instances for gpu in gpus)
    return verified.gpus if reloaded or verified.boot_id != seen.node.boot_id else ()


def _list(problems: Sequence[Problem]) -> str:
    """Give one problem for each field, as eight equal GPUs have the same one eight times."""
    first = {problem.field: problem for problem in reversed(problems)}
    return " ".join(str(first[field]) for field in sorted(first)[:3])
