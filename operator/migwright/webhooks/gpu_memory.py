"""Chooses a device for each container that asks for an amount of GPU memory."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from migwright.api.labels import GPU_MEMORY
from migwright.planning.pool.capacity import Needs
from migwright.planning.scheduling.eligibility import Constraints, Requirement, Toleration
from migwright.planning.scheduling.node_sets import NodeSet
from migwright.view.capacity import plain
from migwright.view.objects import Pod
from migwright.webhooks.device_sizes import GIB, MIB
from migwright.webhooks.room import Device, Room

LEAST_PLAUSIBLE = 256 * MIB  # Less than that would not hold a CUDA context.
MAX_NODE_REQUIREMENTS = 200  # Each may cost a pass over all nodes.
MAX_POD_TERMS = 6  # Each may cost a pass over all pods.
MAX_LABEL_VALUES = 200
_TELLING_LABELS = (
    "nvidia.com/gpu.product",
    "node.kubernetes.io/instance-type",
    "kubernetes.io/hostname",
)


class Refusal(Exception):
    pass


class Ask(NamedTuple):
    container: str
    amount: str
    """As the pod gives it."""
    size: int
    is_init: bool = False
    """It ends before the others start, so it can use a device of theirs."""


class Choice(NamedTuple):
    devices: dict[Ask, Device]
    needs: Needs
    """All the devices of the pod, with those that it names itself."""
    node: str | None
    """Where they are free or may be cut. The scheduler may well choose another."""
    requirement: Requirement | None
    """Keeps the pod off nodes on which a resource of the same name is too small."""
    warning: str = ""


def choose(asks: Sequence[Ask], pod: Pod, room: Room, has_time: Callable[[], bool]) -> Choice:
    """When time is up, the nodes that are left count as full."""
    _check(asks, pod, room)
    asks = sorted(asks, key=lambda ask: -ask.size)
    scheduler, warning = room.scheduler, ""
    if scheduler.waits_for(pod):  # A claim is often made together with its pod.
        pod = dataclasses.replace(pod, volume_claims=())
    selected = _selected(pod, room)
    eligible = selected if pod.node else scheduler.eligible(pod)

    def find(devices: dict[Ask, Device], nodes: NodeSet) -> str | None:
        return room.find(pod, _needs(pod, devices), nodes, has_time)

    found = _search(asks, {}, eligible, pod, room, lambda *each: find(*each) is not None)
    node = find(*found) if found else None
    for among in (eligible, selected, scheduler.node_set(room.nodes)):
        found = found or _search(asks, {}, among, pod, room, lambda *_: True)
    assert found is not None  # The largest device holds every ask.
    devices, nodes = found
    if not nodes & eligible:
        warning = f"no node on which the pod may run has a device with {asks[0].amount} at present."
    first = node or next(scheduler.names(nodes))
    requirement = _keeping_off_smaller(devices, first, selected | nodes, room)
    return Choice(devices, _needs(pod, devices), node, requirement, warning)


def has_too_many_requirements(pod: Pod) -> bool:
    return sum(map(len, pod.constraints.node_terms)) > MAX_NODE_REQUIREMENTS


def simplified(pod: Pod) -> Pod:
    """Without its rules about other pods, if they are so many that they would hold up the loop."""
    rules = pod.constraints
    if len(rules.affinity) + len(rules.anti_affinity) + len(rules.spread) <= MAX_POD_TERMS:
        return pod
    rules = dataclasses.replace(rules, affinity=(), anti_affinity=(), spread=())
    return dataclasses.replace(pod, constraints=rules)


def _check(asks: Sequence[Ask], pod: Pod, room: Room) -> None:
    if has_too_many_requirements(pod):
        raise Refusal(
            f"a pod that asks for {GPU_MEMORY} can have at most {MAX_NODE_REQUIREMENTS} "
            "requirements in its node selector and affinity."
        )
    largest = max((device.size for device in room.devices), default=0)
    for ask in asks:
        asked = f"container {ask.container} asks for {ask.amount} of {GPU_MEMORY}"
        if ask.size < LEAST_PLAUSIBLE:
            cause = f"which is under {LEAST_PLAUSIBLE // MIB}Mi. Check the unit, as in 20Gi"
        elif ask.size > largest:
            cause = "and no device is that large"
        else:
            continue
        raise Refusal(f"{asked}, {cause}. {_sizes(room.devices)}")


def _sizes(devices: Iterable[Device]) -> str:
    # Rounded down, so that each can be asked for as it is written.
    sizes = dict.fromkeys(f"{each.size * 4 // GIB / 4:g}Gi" for each in devices if each.size)
    if not sizes:
        return "No node offers a GPU device of a known size."
    return f"The sizes that exist are {', '.join(sizes)}."


def _selected(pod: Pod, room: Room) -> NodeSet:
    """The nodes on which it could ever run, since taints come and go."""
    if pod.node:
        return room.scheduler.node_set([pod.node])
    anywhere = (Toleration(operator="Exists"),)
    constraints = Constraints(node_terms=pod.constraints.node_terms, tolerations=anywhere)
    return room.scheduler.eligible(Pod(name=pod.name, uid="", constraints=constraints))


def _search(
    asks: Sequence[Ask],
    chosen: dict[Ask, Device],
    nodes: NodeSet,
    pod: Pod,
    room: Room,
    accept: Callable[[dict[Ask, Device], NodeSet], bool],
) -> tuple[dict[Ask, Device], NodeSet] | None:
    """The smallest device for each ask in turn, all on one node."""
    if not asks:
        return chosen, nodes
    ask, *rest = asks
    options = [chosen | {ask: d} for d in room.devices if d.size >= ask.size and d.nodes & nodes]
    for option in sorted(options, key=lambda each: len(_needs(pod, each))):
        left = nodes & option[ask].nodes
        if accept(option, left) and (found := _search(rest, option, left, pod, room, accept)):
            return found
    return None


def _needs(pod: Pod, devices: dict[Ask, Device]) -> Needs:
    needs = plain(pod.requests) + Counter(d.resource for a, d in devices.items() if not a.is_init)
    needs |= Counter({device.resource for ask, device in devices.items() if ask.is_init})
    return tuple(sorted(needs.elements()))


def _keeping_off_smaller(
    devices: dict[Ask, Device], first: str, among: NodeSet, room: Room
) -> Requirement | None:
    """`nvidia.com/gpu` may be 40 GiB on one node and 140 on another, and the scheduler cannot tell.

    `first` is a node that must stay open to the pod.
    """
    having, too_small = among, 0
    for ask, chosen in devices.items():
        alike = [each for each in room.devices if each.resource == chosen.resource]
        having &= sum(each.nodes for each in alike)
        too_small |= sum(each.nodes for each in alike if each.size < ask.size)
    if not having & too_small:
        return None
    names = room.scheduler.names
    for key in _TELLING_LABELS:
        barred = {room.nodes[name].labels.get(key) for name in names(having & too_small)} | {None}
        values = [room.nodes[name].labels.get(key) for name in (first, *names(having & ~too_small))]
        if values[0] not in barred:
            allowed = dict.fromkeys(str(value) for value in values if value not in barred)
            return Requirement(key, "In", tuple(sorted([*allowed][:MAX_LABEL_VALUES])))
    raise Refusal(f"no label tells the nodes with large enough devices, such as {first}, apart.")
