"""kube-scheduler's filters that depend on which pods are where, for one pod on one node."""

import dataclasses
import enum
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from migwright.planning.scheduling.eligibility import HostPort, Schedulable
from migwright.planning.scheduling.node_sets import NodeSet
from migwright.planning.scheduling.topology import Tally

ROUNDING = 1e-6  # Sums of millicores are not exact as floats.


class Filter(enum.StrEnum):
    """The check that rules a node out."""

    NODE_AFFINITY = "NodeAffinity"
    TAINT = "Taint"
    VOLUME = "Volume"
    RESOURCES = "Resources"
    HOST_PORT = "HostPort"
    POD_AFFINITY = "PodAffinity"
    POD_ANTI_AFFINITY = "PodAntiAffinity"
    TOPOLOGY_SPREAD = "TopologySpread"


class Objection(NamedTuple):
    reason: Filter
    message: str
    """Follows the node's name in a sentence. It is the same for nodes ruled out alike."""
    domain: str = ""
    """`key=value`, if it holds for all nodes with that label and placing a pod may lift it."""


@dataclasses.dataclass
class FreeResources:
    """What is left of a node."""

    amounts: dict[str, float]
    ports: Counter[HostPort] = dataclasses.field(default_factory=Counter)

    def take(self, pod: Schedulable, times: int) -> None:
        for name, amount in requests_of(pod):
            self.amounts[name] = self.amounts.get(name, 0) - amount * times
        for port in pod.constraints.host_ports:
            self.ports[port] += times


class SpreadCheck(NamedTuple):
    """One topology spread constraint of a pod, with the counts that it is judged by."""

    tally: Tally
    domains: int
    """The larger of how many there are and `minDomains`."""
    leeway: int
    """By how many pods a domain may exceed the emptiest before this pod comes."""

    def limit(self) -> int:
        return self.tally.least(self.domains) + self.leeway


class Checks(NamedTuple):
    """All that decides where one pod fits. Labels that no selector looks at are not part of it."""

    eligible: NodeSet
    exclusive_claims: tuple[str, ...]
    requests: tuple[tuple[str, float], ...]
    host_ports: tuple[HostPort, ...]
    affinity: tuple[Tally, ...]
    attracts_itself: bool
    anti_affinity: tuple[Tally, ...]
    repelling: tuple[Tally, ...]
    spread: tuple[SpreadCheck, ...]

    def is_first(self) -> bool:
        """The first of a group of pods that attract each other may go anywhere."""
        return self.attracts_itself and not any(each.counts for each in self.affinity)


def shortage(checks: Checks, free: FreeResources) -> Objection | None:
    for name, amount in checks.requests:
        if amount > free.amounts.get(name, 0) + ROUNDING:
            lack = "has its maximum of pods" if name == "pods" else f"has too little free {name}"
            return Objection(Filter.RESOURCES, lack)
    for port in checks.host_ports:
        if any(map(port.conflicts_with, +free.ports)):
            return Objection(Filter.HOST_PORT, f"has host port {port.port} in use")
    return None


def requests_of(pod: Schedulable) -> tuple[tuple[str, float], ...]:
    return ("cpu", pod.cpu), ("memory", pod.memory), ("pods", 1), *pod.constraints.resources


def topology_objection(checks: Checks, labels: Mapping[str, str]) -> Objection | None:
    for tally in checks.anti_affinity:
        if labels.get(tally.key) in tally.counts:
            message = f"has a pod in its {tally.key} that the pod's anti-affinity avoids"
            return Objection(Filter.POD_ANTI_AFFINITY, message)
    for tally in checks.repelling:
        if labels.get(tally.key) in tally.counts:
            message = f"has a pod in its {tally.key} whose anti-affinity is against the pod"
            return Objection(Filter.POD_ANTI_AFFINITY, message)
    for tally in checks.affinity:
        if tally.key not in labels:
            message = f"lacks the label {tally.key}, which the pod's affinity needs"
            return Objection(Filter.POD_AFFINITY, message)
        if labels[tally.key] not in tally.counts and not checks.is_first():
            message = f"has no pod in its {tally.key} that the pod's affinity requires"
            return Objection(Filter.POD_AFFINITY, message, f"{tally.key}={labels[tally.key]}")
    for check in checks.spread:
        key = check.tally.key
        if key not in labels:
            message = f"lacks the label {key}, over which the pod must be spread"
            return Objection(Filter.TOPOLOGY_SPREAD, message)
        if check.tally.counts[labels[key]] > check.limit():
            message = f"would exceed the pod's maxSkew over {key}"
            return Objection(Filter.TOPOLOGY_SPREAD, message, f"{key}={labels[key]}")
    return None
