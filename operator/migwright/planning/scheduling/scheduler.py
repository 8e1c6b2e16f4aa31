"""Where kube-scheduler would let a pod go, by all that it checks except for the GPU devices.

One `Scheduler` serves one decision. It starts from the pods that are on the nodes, and the
decision places and removes pods as it goes, so that each answer takes the earlier ones into
account. To ask about the replacement of a running pod, remove the pod first.
"""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from migwright.planning.scheduling import eligibility
from migwright.planning.scheduling.eligibility import (
    NOTHING,
    Requirement,
    Schedulable,
    Spread,
)
from migwright.planning.scheduling.filters import (
    Checks,
    Filter,
    FreeResources,
    Objection,
    SpreadCheck,
    requests_of,
    shortage,
    topology_objection,
)
from migwright.planning.scheduling.node_sets import NodeIndex, NodeInfo, NodeSet
from migwright.planning.scheduling.topology import Topology
from migwright.planning.scheduling.volumes import Storage, VolumeClaim


class Scheduler:
    def __init__(
        self,
        nodes: Iterable[NodeInfo],
        storage: Storage | None = None,
        namespaces: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        """Without `storage`, volumes are unknown, and are taken to allow every node."""
        self._index = NodeIndex(nodes)
        self._topology = Topology(self._index, namespaces or {})
        self._storage = storage
        self.node_set, self.names = self._index.node_set, self._index.names
        self.contains, self.first = self._index.contains, self._index.first
        self.removals = 0
        """Goes up whenever a pod leaves a node, after which any objection may be gone."""
        self._free: dict[str, FreeResources] = {}
        self._checks: dict[str, tuple[Schedulable, int, Checks]] = {}
        self._domain_counts: dict[tuple[str, NodeSet], int] = {}
        self._undo: list[tuple[str, tuple[Schedulable, str] | None]] = []

    def waits_for(self, pod: Schedulable) -> str:
        """What keeps the pod off every node whatever their GPUs offer, or nothing."""
        for key in self._checks_for(pod).exclusive_claims:
            if self._claim_users[key] - {pod.uid}:
                return f"PersistentVolumeClaim {key} is ReadWriteOncePod, and another pod has it"
        return self._volume_problem(pod)

    def eligible(self, pod: Schedulable) -> NodeSet:
        """The nodes that its selector, node affinity, tolerations and volumes allow."""
        return self._checks_for(pod).eligible

    def near_its_peers(self, pod: Schedulable, most: int) -> NodeSet | None:
        """The nodes that one of its affinity terms allows, if they are no more than `most`."""
        checks = self._checks_for(pod)
        for tally in () if checks.is_first() else checks.affinity:
            if len(tally.counts) <= most:
                domains = self._index.domains(tally.key)
                nodes = sum(domains[value] for value in tally.counts)  # They do not overlap.
                if nodes.bit_count() <= most:
                    return nodes
        return None

    def equivalence_class(self, pod: Schedulable) -> Hashable:
        """Pods for which this is equal fit the same nodes."""
        return self._checks_for(pod)

    def fits(self, pod: Schedulable, node: str) -> bool:
        return self.objection(pod, node) is None

    def objection(self, pod: Schedulable, node: str) -> Objection | None:
        """The first thing that rules this node out for the pod."""
        checks = self._checks_for(pod)
        if not self.contains(checks.eligible, node) or (
            checks.exclusive_claims and self.waits_for(pod)
        ):
            return self._why_ineligible(pod, node)
        return shortage(checks, self._free_on(node)) or topology_objection(
            checks, self._index.by_name[node].labels
        )

    def openings(self, pod: Schedulable) -> tuple[int, ...]:
        """A value that changes when placing other pods may have opened a domain for this one.

        While this and `removals` stay the same, no node that is ruled out starts to fit.
        """
        checks = self._checks_for(pod)
        return (*(len(t.counts) for t in checks.affinity), *(s.limit() for s in checks.spread))

    def free(self, node: str, resource: str) -> float:
        return self._free_on(node).amounts.get(resource, 0)

    def place(self, pod: Schedulable, node: str) -> None:
        """Put the pod on this node, whether or not it fits, and take it off any other."""
        self._undo.append((pod.uid, self._topology.placed.get(pod.uid)))
        self._move(pod.uid, (pod, node))

    def remove(self, pod: Schedulable) -> None:
        self._undo.append((pod.uid, self._topology.placed.get(pod.uid)))
        self._move(pod.uid, None)

    def checkpoint(self) -> int:
        return len(self._undo)

    def rollback(self, checkpoint: int) -> None:
        """Take back all that was placed and removed since."""
        while len(self._undo) > checkpoint:
            self._move(*self._undo.pop())

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        checkpoint = self.checkpoint()
        try:
            yield
        finally:
            self.rollback(checkpoint)

    def _move(self, uid: str, to: tuple[Schedulable, str] | None) -> None:
        if before := self._topology.placed.get(uid):
            self._free_on(before[1]).take(before[0], -1)
            self._topology.remove(uid)
            for key in self._exclusive_claims(before[0]):
                self._claim_users[key].discard(uid)
            self.removals += 1
        if to:
            self._free_on(to[1]).take(to[0], 1)
            self._topology.add(*to)
            for key in self._exclusive_claims(to[0]):
                self._claim_users[key].add(uid)

    def _free_on(self, name: str) -> FreeResources:
        if name not in self._free:
            node = self._index.by_name[name]
            amounts = {"pods": math.inf, **node.resources, "cpu": node.cpu, "memory": node.memory}
            free = self._free[name] = FreeResources(amounts)
            for pod in node.pods:
                free.take(pod, 1)
        return self._free[name]

    @functools.cached_property
    def _claim_users(self) -> defaultdict[str, set[str]]:
        users = defaultdict(set)
        for uid, (pod, _) in self._topology.placed.items():
            for key in self._exclusive_claims(pod):
                users[key].add(uid)
        return users

    def _claims(self, pod: Schedulable) -> Iterable[tuple[str, VolumeClaim | None]]:
        return self._storage.claims_of(pod) if self._storage and pod.volume_claims else ()

    def _exclusive_claims(self, pod: Schedulable) -> tuple[str, ...]:
        return tuple(key for key, claim in self._claims(pod) if claim and claim.single_pod)

    def _volume_problem(self, pod: Schedulable) -> str:
        for key, claim in self._claims(pod):
            if self._storage and (problem := self._storage.problem(claim)):
                return f"PersistentVolumeClaim {key} {problem}"
        return ""

    def _checks_for(self, pod: Schedulable) -> Checks:
        known, terms = self._checks.get(pod.uid), self._topology.repelling_terms
        if known is None or known[0] is not pod or known[1] != terms:
            known = self._checks[pod.uid] = pod, terms, self._compile(pod)
        return known[2]

    def _compile(self, pod: Schedulable) -> Checks:
        index, topology, constraints = self._index, self._topology, pod.constraints
        selected = index.matching(constraints.node_terms)
        tolerated = index.tolerated(constraints.tolerations)
        eligible = 0 if self._volume_problem(pod) else selected & tolerated
        for _, nodes in self._volume_nodes(pod):
            eligible &= nodes
        # A pod counts for the affinity of another only if it matches all of that one's terms.
        attracting = tuple(term.pods for term in constraints.affinity)
        return Checks(
            eligible=eligible,
            exclusive_claims=self._exclusive_claims(pod),
            requests=tuple(each for each in requests_of(pod) if each[1]),
            host_ports=constraints.host_ports,
            affinity=tuple(
                topology.tally(attracting, term.topology_key, index.all)
                for term in constraints.affinity
            ),
            attracts_itself=all(topology.selects(each, pod) for each in attracting),
            anti_affinity=tuple(
                topology.tally((term.pods,), term.topology_key, index.all)
                for term in constraints.anti_affinity
            ),
            repelling=topology.repelling(pod),
            spread=tuple(
                self._spread_check(pod, each, selected, tolerated) for each in constraints.spread
            ),
        )

    def _spread_check(
        self, pod: Schedulable, spread: Spread, selected: NodeSet, tolerated: NodeSet
    ) -> SpreadCheck:
        index, key = self._index, spread.topology_key
        # A node counts only if it has the keys of all the pod's spread constraints.
        keys = tuple(Requirement(each.topology_key, "Exists") for each in pod.constraints.spread)
        nodes = index.matching((keys,))
        if spread.honors_node_affinity:
            nodes &= selected
        if spread.honors_taints:
            nodes &= tolerated
        if (key, nodes) not in self._domain_counts:
            count = sum(bool(nodes & each) for each in index.domains(key).values())
            self._domain_counts[key, nodes] = count
        # Here, and only here, kube-scheduler counts no pod for an empty selector.
        counted = spread.pods._replace(labels=spread.pods.labels or NOTHING)
        return SpreadCheck(
            tally=self._topology.tally((counted,), key, nodes, terminating=False),
            domains=max(self._domain_counts[key, nodes], spread.min_domains),
            leeway=spread.max_skew - self._topology.selects(spread.pods, pod),
        )

    def _volume_nodes(self, pod: Schedulable) -> Iterator[tuple[str, NodeSet]]:
        if self._storage:
            for key, claim in self._storage.claims_of(pod):
                if claim:
                    yield key, self._index.matching(self._storage.node_terms(claim))

    def _why_ineligible(self, pod: Schedulable, node: str) -> Objection:
        if awaited := self.waits_for(pod):
            return Objection(Filter.VOLUME, f"cannot take the pod, since {awaited}")
        if not self.contains(self._index.matching(pod.constraints.node_terms), node):
            message = "does not match the pod's node selector or node affinity"
            return Objection(Filter.NODE_AFFINITY, message)
        for taint in self._index.by_name[node].taints:
            if not eligibility.tolerates(pod.constraints.tolerations, taint):
                message = f"has the taint {taint['key']}, which the pod does not tolerate"
                return Objection(Filter.TAINT, message)
        key = next(key for key, nodes in self._volume_nodes(pod) if not self.contains(nodes, node))
        return Objection(Filter.VOLUME, f"cannot reach the volume of PersistentVolumeClaim {key}")
