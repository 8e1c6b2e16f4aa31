"""Asks the agent to read the GPUs again, so that no decision rests on a report that is outdated.

A request has a basis: a hash of the layout, the pods and whatever else a report depends on. The
agent echoes the request's token in its report. When the basis changes, we ask again.
"""

from datetime import timedelta

from migwright.api.conditions import Phase, Reason, Verdict
from migwright.api.field_types import to_timedelta
from migwright.api.mignode import Reading
from migwright.api.orders import Report
from migwright.change.steps import Hold, Store
from migwright.devices import plugin, providers
from migwright.documents import models
from migwright.text import some_of
from migwright.view.observed import Observed

_STILL_FRESH = timedelta(seconds=10)


def await_reading(seen: Observed, report: Report, until_then: Verdict) -> Store | Hold | None:
    """Ask for a reading or wait for it, showing `until_then`. Return None once it is there."""
    record, change = seen.record, seen.record.change
    # A victim stays in the basis after it has left. A report that still lists it errs on the safe
    # side, so its leaving needs no new reading.
    gpu_pods = {victim.uid: True for victim in (change.victims if change else ())}
    gpu_pods |= {pod.uid: pod.admitted for pod in seen.live_pods.values() if pod.requests}
    orders = change.orders if change else 0
    # Devices that seem not to exist may only be newer than the agent's last look at the GPUs.
    dead = sorted(providers.of(seen).dead_devices(seen, report))
    basis = models.digest(
        seen.digest, record.retried, orders, gpu_pods, seen.node.allocatable, *dead
    )
    # Pods that come and go must not keep putting off the deadline of an agent that hangs.
    asked_at = record.reading.asked_at if record.reading and is_awaited(seen) else seen.at
    deadline = asked_at + to_timedelta(seen.settings.timeouts.reading)
    if seen.at >= deadline:
        message = f"Node {seen.node.name}: its agent does not answer. Check the agent's log."
        return Hold(Verdict(Phase.UNKNOWN, Reason.AGENT_UNAVAILABLE, message))
    if record.reading is None or record.reading.basis != basis:
        return Store(record.but(reading=Reading(basis=basis, asked_at=asked_at)))
    if report.token != record.reading.token:
        return Hold(until_then, deadline)
    return _await_listing(seen, report, record.reading)


def _await_listing(seen: Observed, report: Report, reading: Reading) -> Hold | None:
    """Wait for a kubelet that has restarted, and lists its pods one by one.

    A pod that it omits counts as holding every instance that it could have, and might be evicted.
    """
    deadline = reading.asked_at + to_timedelta(seen.settings.timeouts.reading)
    names = some_of(pod.name for pod in plugin.unlisted(seen, report))
    if not names or seen.at >= deadline:
        return None
    message = f"the kubelet does not list the devices of pod {names} yet."
    return Hold(seen.verdict(Phase.UNKNOWN, Reason.GPUS_UNREADABLE, message), deadline)


def for_a_change(seen: Observed) -> Reading | None:
    """The reading with which a change begins: the last one, asked for again if it is old."""
    reading = seen.record.reading
    is_old = reading is not None and seen.at - reading.asked_at > _STILL_FRESH
    return reading.but(asked_at=seen.at) if reading and is_old else reading


def is_awaited(seen: Observed) -> bool:
    reading = seen.record.reading
    return reading is not None and seen.report is not None and seen.report.token != reading.token


def verdict_while_reading(seen: Observed) -> Verdict:
    """While a reading is on its way, keep saying what is wrong rather than flicker."""
    if seen.shown and seen.shown.phase in (Phase.WAITING, Phase.STALLED):
        return seen.shown
    return seen.verdict(Phase.WAITING, Reason.PLANNING, "reading its GPUs.")
