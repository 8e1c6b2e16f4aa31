"""After a boot or a driver reload, a node gets back the placements that last worked."""

from collections.abc import Sequence

from migwright.api.conditions import Reason
from migwright.api.mignode import Cause, MigNodeSpec
from migwright.change.assignment import Assignment, is_harmless
from migwright.change.steps import End
from migwright.hardware.inventory import Gpu, GpuState
from migwright.hardware.node_file import GpuNode
from migwright.planning.planner import PlanOptions, plan_states
from migwright.policies import drift, layout, records
from migwright.policies.policy import NodePolicy
from migwright.view.observed import Observed
from migwright.view.sources import Source


class RestorePolicy(NodePolicy):
    cause = Cause.RESTORE

    def assign(self, seen: Observed, source: Source, node: GpuNode) -> Assignment | None:
        lost = _lost_states(seen, node.gpus)
        # If the node matches its layout already, only the GPUs that the boot made whole change.
        if lost and (held := layout.matching_plan(seen, source, node)):
            lost = (*held.targets, *_idle_and_whole_by_boot(seen, lost, node))
        if not lost:
            return None
        plan = plan_states(lost, node, PlanOptions(mode_stuck=seen.mode_is_stuck))
        if not any(gpu.changes for gpu in plan.gpus):
            return None
        disruption = source.policy.disruption
        # Pods that wait for their devices to come back are no reason to drain the node.
        if disruption.evict == "Node":
            disruption = disruption.but(evict="Affected")
        stall, verified = seen.record.stall, seen.record.verified
        # A layout that has stalled is no reason to leave the node empty, but endless drift is.
        same_boot = verified is not None and verified.boot_id == seen.node.boot_id
        return Assignment(
            cause=self.cause,
            rank=10,
            source=source,
            node=node,
            plan=plan,
            disruption=disruption,
            needs_turn=not is_harmless(plan),
            urgent=is_harmless(plan),
            repairs_drift=drift.is_repair(seen),
            stall=stall if stall and same_boot and stall.reason == Reason.DRIFT_LIMIT else None,
        )

    def begun(self, seen: Observed, record: MigNodeSpec) -> MigNodeSpec:
        repairs = drift.repairs_with_this(seen)
        return record.without_open_cut().but(inherited_label=None, repairs=repairs)

    def ended(self, seen: Observed, record: MigNodeSpec, end: End) -> MigNodeSpec:
        if end.applied:
            record = record.but(verified=records.reverified(seen, end))
        if end.failure:
            return record.but(stall=records.stall(seen, end).but(restore_of_boot=seen.node.boot_id))
        return record

    def forget(self, seen: Observed, record: MigNodeSpec) -> MigNodeSpec:
        """A node that has booted with no layout keeps nothing to restore."""
        unmanaged = seen.source is None or seen.source.is_missing
        if unmanaged and record.verified and record.verified.boot_id != seen.node.boot_id:
            return record.but(verified=None)
        return record


def _lost_states(seen: Observed, gpus: Sequence[Gpu]) -> tuple[GpuState, ...]:
    """The last verified placements, if a boot or a driver reload has taken them away."""
    verified, stall = seen.record.verified, seen.record.stall
    if verified is None or (stall and stall.restore_of_boot == seen.node.boot_id):
        return ()
    had_instances = any(state.placements for state in verified.gpus)
    reloaded = had_instances and not any(gpu.instances for gpu in gpus)
    return verified.gpus if reloaded or verified.boot_id != seen.node.boot_id else ()


def _idle_and_whole_by_boot(
    seen: Observed, lost: Sequence[GpuState], node: GpuNode
) -> list[GpuState]:
    """A GPU that boots with MIG off suits `whole`, but the pods that it had need their instances.

    One that a pod has taken meanwhile stays whole.
    """
    verified = seen.record.verified
    if verified is None or verified.digest != seen.digest or seen.record.stuck_mode:
        return []
    idle = {
        gpu.uuid
        for gpu in node.gpus
        if not (gpu.mig_enabled or gpu.reboots_to_switch_mode or node.usage.on(gpu, None))
    }
    return [state for state in lost if state.uuid in idle]
