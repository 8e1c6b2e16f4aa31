"""Choose the placements that disturb least, and say whom they disturb."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence

from migwright.api.mignode import Level
from migwright.hardware.inventory import Gpu, GpuState, Placement, count_devices
from migwright.hardware.names import device_name
from migwright.hardware.node_file import GpuNode
from migwright.hardware.placement import arrangements
from migwright.hardware.usage import Holder, Usage
from migwright.layout.rules import Layout, Problem
from migwright.layout.validation import Goal, validate


@dataclasses.dataclass(frozen=True)
class GpuPlan:
    gpu: Gpu
    target: GpuState

    @property
    def keep(self) -> list[Placement]:
        return [each for each in self.gpu.placements if each in self.target.placements]

    @property
    def destroy(self) -> list[Placement]:
        return [each for each in self.gpu.placements if each not in self.target.placements]

    @property
    def create(self) -> list[Placement]:
        return [each for each in self.target.placements if each not in self.gpu.placements]

    @property
    def switches_mode(self) -> bool:
        return self.gpu.mig_enabled != self.target.mig_enabled

    @property
    def changes(self) -> bool:
        return not self.gpu.has(self.target)

    def disturbed(self, usage: Usage) -> frozenset[Holder]:
        # Whoever has the whole GPU may be using any part of it.
        reshaped = self.gpu.state != self.target
        whole = usage.on(self.gpu, None) if reshaped else frozenset()
        return whole.union(*(usage.on(self.gpu, each.start) for each in self.destroy))


@dataclasses.dataclass(frozen=True)
class Plan:
    gpus: tuple[GpuPlan, ...] = ()
    """One for each GPU that the layout names."""
    level: Level = Level.NONE
    reboots: bool = False
    disturbed: frozenset[Holder] = frozenset()
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def targets(self) -> tuple[GpuState, ...]:
        return tuple(plan.target for plan in self.gpus)

    @property
    def victims(self) -> list[Holder]:
        return sorted(holder for holder in self.disturbed if holder.is_pod)

    @property
    def blockers(self) -> list[Holder]:
        return sorted(holder for holder in self.disturbed if holder.blocker)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Terms:
    drain: bool = False
    """Any change drains the node."""
    mode_stuck: bool = False
    """A reset has already failed to switch a mode."""


def plan_layout(layout: Layout, node: GpuNode, terms: Terms) -> Plan:
    """Plan a layout, with the freedom to place its instances anywhere."""
    checked = validate(layout, node.gpus, node.strategy)
    if checked.errors:
        return Plan(errors=checked.errors, warnings=checked.warnings)
    # A pod with devices on several GPUs is evicted once, so take the GPUs with no choice first.
    plans: list[GpuPlan] = []
    doomed: frozenset[Holder] = frozenset()
    for goal in sorted(checked.goals, key=lambda goal: len(_candidates(goal)) > 1):
        plans.append(_least_disruptive(goal, node.usage, doomed))
        doomed |= plans[-1].disturbed(node.usage)
    plans.sort(key=lambda plan: plan.gpu.index)
    return dataclasses.replace(_assess(plans, node.usage, terms), warnings=checked.warnings)


def plan_states(targets: Iterable[GpuState], node: GpuNode, terms: Terms) -> Plan:
    """Plan the way to exact placements, on those of the GPUs that the node still has."""
    by_uuid = {target.uuid: target for target in targets}
    plans = [GpuPlan(gpu, by_uuid[gpu.uuid]) for gpu in node.gpus if gpu.uuid in by_uuid]
    return _assess(plans, node.usage, terms)


def _candidates(goal: Goal) -> Sequence[tuple[Placement, ...]]:
    present = goal.gpu.placements
    if menu := goal.menu:
        allowed = menu.mask(present) in menu.states
        return [present] if allowed else [menu.placements(state) for state in menu.states]
    wanted = Counter(device_name(s.profile.name, size) for s in goal.wanted for size in s.compute)
    # Compute instances may be spread over GPU instances in more ways than the one we would pick.
    if count_devices(present) == wanted and all(each.compute for each in present):
        return [present]
    return arrangements(goal.gpu.profiles, goal.wanted) if goal.wanted else [()]


def _least_disruptive(goal: Goal, usage: Usage, doomed: frozenset[Holder]) -> GpuPlan:
    gpu = goal.gpu
    holders = {each: usage.on(gpu, each.start) - doomed for each in gpu.placements}

    def cost(candidate: tuple[Placement, ...]) -> tuple[int, int, int]:
        destroyed = holders.keys() - set(candidate)
        disturbed = frozenset[Holder]().union(*(holders[each] for each in destroyed))
        return sum(bool(each.blocker) for each in disturbed), len(disturbed), len(destroyed)

    # Of equal costs, min takes the first, and candidates come roomiest first.
    best = min(_candidates(goal), key=cost)
    return GpuPlan(gpu, GpuState(uuid=gpu.uuid, mig_enabled=goal.rule.mig_enabled, placements=best))


def _assess(plans: Sequence[GpuPlan], usage: Usage, terms: Terms) -> Plan:
    if not any(plan.changes for plan in plans):
        return Plan(tuple(plans))
    switching = [plan.gpu for plan in plans if plan.switches_mode]
    if any(terms.mode_stuck or gpu.reboots_to_switch_mode for gpu in switching):
        return Plan(tuple(plans), Level.NODE, reboots=True, disturbed=usage.everyone())
    disturbed = frozenset[Holder]().union(*(plan.disturbed(usage) for plan in plans))
    if terms.drain:
        return Plan(tuple(plans), Level.NODE, disturbed=disturbed | usage.drainable)
    return Plan(tuple(plans), Level.GPU if switching else Level.INSTANCES, disturbed=disturbed)
