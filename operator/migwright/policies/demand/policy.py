"""Turns the cut that is stored for a node into its assignment."""

import dataclasses
from datetime import timedelta

from migwright.api.conditions import Reason
from migwright.api.mignode import Cause, Cut, MigNodeSpec
from migwright.change.assignment import Assignment
from migwright.change.steps import End
from migwright.devices import blockers
from migwright.hardware.node_file import GpuNode
from migwright.planning.planner import PlanOptions, plan_states
from migwright.policies import layout, records
from migwright.policies.demand import evictions
from migwright.policies.policy import NodePolicy, Place
from migwright.view.observed import Observed
from migwright.view.sources import Source

BUDGET = "/on-demand"  # No MigLayout can have a slash in its name.
_BEGIN_WITHIN = timedelta(minutes=2)
_PODS_STAYED = (Reason.EVICTION_BLOCKED, Reason.DRAIN_TIMEOUT)


class DemandPolicy(NodePolicy):
    cause = Cause.DEMAND

    def assign(self, seen: Observed, source: Source, node: GpuNode) -> Assignment | None:
        cut = self._own_cut(seen.record)
        if cut is None or cut.withdrawn:
            return None
        if (held := layout.matching_plan(seen, source, node)) is None:
            return None
        options = PlanOptions(mode_stuck=seen.mode_is_stuck)
        plan = plan_states((*held.targets, *cut.targets), node, options)
        disruption = source.policy.disruption
        named = [seen.live_pods[each.uid] for each in cut.evictions if each.uid in seen.live_pods]
        # A chosen pod may be in the way only by its CPU or its other devices. The plan keeps its
        # instance then, and does not name it.
        victims = {blockers.as_holder(pod, disruption, seen) for pod in named}
        return Assignment(
            cause=self.cause,
            rank=20,
            source=source,
            node=node,
            plan=dataclasses.replace(plan, disturbed=plan.disturbed | victims),
            disruption=disruption,
            needs_turn=False,  # It has had its place since the cut was stored.
            now_or_never=True,
            chosen_victims=tuple(each.uid for each in cut.evictions),
        )

    def ended(self, seen: Observed, record: MigNodeSpec, end: End) -> MigNodeSpec:
        record, cut = evictions.remembered(seen, record, end), record.open_cut
        if end.applied:
            record = record.but(verified=records.reverified(seen, end))
        # Pods that would not go are left alone for a while, and that is no fault of the node.
        pods_stayed = cut and cut.evictions and end.failure and end.failure.reason in _PODS_STAYED
        if end.failure and not pods_stayed:  # The node still holds its layout, and does not stall.
            return record.closing_cut(seen.at, f"{end.failure.reason}: {end.failure.message}")
        # A cut that was not made does not count, so its pods get another.
        return record.closing_cut(seen.at) if end.applied else record.without_open_cut()

    def forget(self, seen: Observed, record: MigNodeSpec) -> MigNodeSpec:
        cut = self._own_cut(record)
        if cut is None or record.change:
            return record
        outdated = cut.digest != seen.digest or seen.at > cut.at + _BEGIN_WITHIN
        return record.without_open_cut() if outdated or cut.withdrawn else record

    def reserved(self, record: MigNodeSpec) -> Place | None:
        cut, change = self._own_cut(record), record.change
        if cut is None or (change and change.stuck):
            return None
        return Place(BUDGET, expires=None if change else cut.at + _BEGIN_WITHIN)

    def _own_cut(self, record: MigNodeSpec) -> Cut | None:
        return record.open_cut if record.open_cut and record.open_cut.cause is self.cause else None


class PoolPolicy(DemandPolicy):
    """The same for a cut that serves no pod, but only a pool's minimum or spares."""

    cause = Cause.POOL
