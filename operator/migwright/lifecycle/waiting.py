"""A node with no change under way: adopt it, say what it waits for, or begin one."""

from datetime import datetime, timedelta

from migwright import documents
from migwright.api.conditions import Phase, Reason, Verdict
from migwright.api.miglayout import to_timedelta
from migwright.api.mignode import Change, Level, Stage, Stall, Verified
from migwright.api.orders import Report
from migwright.documents import some_of
from migwright.lifecycle import holders, readings
from migwright.lifecycle.intent import Intent, intend
from migwright.lifecycle.observed import Observed, Role
from migwright.lifecycle.steps import Evict, Hold, Step, Store

# Budgets wake us when they change, but an admission webhook that refuses an eviction does not.
RECHECK_REFUSALS = timedelta(seconds=15)


def step(seen: Observed, now: datetime) -> Step:
    if seen.source is None:
        return _hold(seen, Phase.READY, Reason.UNMANAGED, "no layout selects it.")
    report = readings.current_report(seen)
    if isinstance(report, Verdict):
        return Hold(report)
    intent = intend(seen, report, seen.source)
    if isinstance(intent, Verdict):
        return Hold(intent)
    if intent.plan.level is Level.NONE:
        return _at_rest(seen, report, intent, now)
    if (stall := seen.record.stall) and not intent.restoring and _still_holds(stall, seen):
        return Hold(Verdict(Phase.STALLED, stall.reason, stall.message))
    return _begin(seen, report, intent, now)


def obstacle(seen: Observed, intent: Intent, now: datetime) -> Hold | Evict | None:
    """What keeps this plan from going ahead, found without disturbing anything."""
    plan, policy, name = intent.plan, intent.source.policy.disruption, seen.node.name
    if plan.reboots and policy.reboot == "Never":
        gpus = some_of(str(each.gpu) for each in plan.gpus if each.switches_mode)
        return _hold(
            seen,
            Phase.STALLED,
            Reason.REBOOT_REQUIRED,
            f"{gpus} cannot switch MIG mode without a reboot. Set disruption.reboot: IfNeeded.",
        )
    victims = some_of(victim.name for victim in plan.victims)
    if seen.record.inherited_label and (victims or plan.reboots):
        return _hold(
            seen,
            Phase.STALLED,
            Reason.APPROVAL_REQUIRED,
            f"it differed from its label when migwright first saw it, and {intent.source.ref} "
            f"would disturb {victims or 'the node'}. To go ahead, run `kubectl mig retry {name}`.",
        )
    if plan.blockers:
        message = f"it cannot change yet, because of {holders.describe(plan.blockers)}."
        blocked = _verdict(seen, Phase.WAITING, Reason.EVICTION_BLOCKED, message)
        return Hold(blocked, now + RECHECK_REFUSALS)
    if victims and policy.evict == "Never":
        message = f"disruption.evict is Never, so it waits for {victims} to end."
        return _hold(seen, Phase.WAITING, Reason.WAITING_FOR_PODS, message)
    stubborn = [p for p in seen.live_pods.values() if p.role is Role.UNGATED_CLIENT]
    if names := some_of(pod.name for pod in stubborn if pod.tolerates_pause):
        return _hold(
            seen,
            Phase.STALLED,
            Reason.CLIENTS_NOT_PAUSED,
            f"GPU client {names} tolerates every taint, so it cannot be paused. Narrow its "
            "tolerations, or give it the node selector nvidia.com/gpu.deploy.client: 'true'.",
        )
    untried = [seen.live_pods[v.uid] for v in plan.victims if v.uid not in seen.refusals]
    if untried and policy.evict != "Wait":
        return Evict(tuple(untried), dry_run=True)
    return None


def _begin(seen: Observed, report: Report, intent: Intent, now: datetime) -> Step:
    source, plan = intent.source, intent.plan
    harmless_restore = intent.restoring and not (plan.disturbed or plan.reboots)
    if source.policy.paused and not harmless_restore:
        message = f"{source.ref} is paused. Set paused: false to go on."
        return _hold(seen, Phase.WAITING, Reason.PAUSED, message)
    if not (seen.budget_is_free or harmless_restore):
        message = "as many nodes are changing as rollout.maxUnavailable allows."
        return _hold(seen, Phase.WAITING, Reason.WAITING_FOR_BUDGET, message)
    if wait := readings.await_reading(seen, report, _planning(seen), now):
        return wait
    if blocked := obstacle(seen, intent, now):
        return blocked
    before, after = intent.endpoints()
    change = Change(
        id=documents.digest(seen.node.uid, now),
        source=source.ref,
        digest=source.digest,
        policy=source.policy.disruption,
        restoring=intent.restoring,
        boot_id=seen.node.boot_id,
        stage=Stage.CORDONING,
        deadline=now + to_timedelta(source.policy.disruption.drain_timeout),
        level=plan.level,
        before=before,
        after=after,
    )
    # A restore says nothing about the layout that stalled.
    stall = seen.record.stall if intent.restoring else None
    return Store(seen.record.but(change=change, stall=stall, inherited_label=None))


def _at_rest(seen: Observed, report: Report, intent: Intent, now: datetime) -> Step:
    record, targets = seen.record, intent.plan.targets
    verified = Verified(boot_id=seen.node.boot_id, digest=seen.digest, gpus=targets)
    gap = readings.shortfall(seen, report, intent.node.strategy, [each.uuid for each in targets])
    in_doubt = gap or record.verified != verified
    if in_doubt and (wait := readings.await_reading(seen, report, _planning(seen), now)):
        return wait
    overdue = gap and record.stall and record.stall.reason == Reason.DEVICES_NOT_ADVERTISED
    settled = record.but(
        verified=verified,
        stall=record.stall if overdue else None,
        inherited_label=None,
        stuck_mode_boot=None,
    )
    if settled != record:
        return Store(settled)
    if gap:
        phase = Phase.STALLED if overdue else Phase.WAITING
        message = f"it holds {intent.source.ref}, but {gap}. Check its device plugin."
        return _hold(seen, phase, Reason.DEVICES_NOT_ADVERTISED, message)
    notes = "".join(f" {warning.message}" for warning in intent.plan.warnings[:3])
    return _hold(seen, Phase.READY, Reason.APPLIED, f"it holds {intent.source.ref}.{notes}")


def _still_holds(stall: Stall, seen: Observed) -> bool:
    """A drain that stuck is tried again once it could not stick in the same way."""
    if stall.reason == Reason.DEVICES_NOT_ADVERTISED:
        return False
    if stall.reason != Reason.DRAIN_TIMEOUT or not stall.victims or seen.source is None:
        return True
    left = [seen.live_pods[v.uid] for v in stall.victims if v.uid in seen.live_pods]
    if seen.source.policy.disruption.evict == "Wait":
        return bool(left)
    return any(pod.terminating for pod in left) or not holders.budgets_allow(seen, left)


def _planning(seen: Observed) -> Verdict:
    """While a reading is on its way, keep saying what is wrong rather than flicker."""
    if seen.shown and seen.shown.phase in (Phase.WAITING, Phase.STALLED):
        return seen.shown
    return _verdict(seen, Phase.WAITING, Reason.PLANNING, "reading its GPUs.")


def _verdict(seen: Observed, phase: Phase, reason: Reason, message: str) -> Verdict:
    return Verdict(phase, reason, f"Node {seen.node.name}: {message}")


def _hold(seen: Observed, phase: Phase, reason: Reason, message: str) -> Hold:
    return Hold(_verdict(seen, phase, reason, message))
