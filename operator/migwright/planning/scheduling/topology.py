"""Counts pods by topology domain, as pod affinity and topology spread need them counted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from migwright.planning.scheduling.eligibility import (
    AffinityTerm,
    PodSelector,
    Requirement,
    Schedulable,
    matches,
)
from migwright.planning.scheduling.node_sets import NodeIndex, NodeSet

T = TypeVar("T")
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Tally:
    """How many pods of some kind there are for each value of one node label."""

    def __init__(self, index: NodeIndex, key: str, nodes: NodeSet) -> None:
        self.key = key
        self.counts: Counter[str] = Counter()
        """Has only the domains with a pod."""
        self._index, self._nodes = index, nodes
        self._domains_with: Counter[int] = Counter()  # By their number of pods.

    def add(self, node: str, change: int) -> None:
        domain = self._index.by_name[node].labels.get(self.key)
        if domain is not None and self._index.contains(self._nodes, node):
            if before := self.counts[domain]:
                _count(self._domains_with, before, -1)
            if after := _count(self.counts, domain, change):
                _count(self._domains_with, after, 1)

    def least(self, domains: int) -> int:
        """The pods in the emptiest domain, given how many domains there are."""
        return min(self._domains_with, default=0) if len(self.counts) >= domains else 0


class Topology:
    """Where the pods are. A tally is made when first asked for, and kept current from then on."""

    def __init__(self, index: NodeIndex, namespaces: Mapping[str, Mapping[str, str]]) -> None:
        self._index, self._namespaces = index, namespaces
        self.placed = {
            pod.uid: (pod, node.name) for node in index.by_name.values() for pod in node.pods
        }
        """Each pod with its node, by UID."""
        self.repelling_terms = 0
        """How many different anti-affinity terms have been seen on placed pods."""
        self._by_label: dict[str, defaultdict[str | None, set[str]]] = {}
        self._tallies: dict[tuple[object, ...], Tally] = {}
        self._counting = _BySelector[tuple[tuple[PodSelector, ...], bool, Tally]]()
        self._pods_by_term: dict[AffinityTerm, Tally] = {}
        self._repelling = _BySelector[tuple[PodSelector, Tally]]()
        for pod, node in self.placed.values():
            for term in pod.constraints.anti_affinity:
                self._pods_with(term).add(node, 1)

    def selects(self, selector: PodSelector, pod: Schedulable) -> bool:
        namespace = pod.namespace
        return matches(selector.labels, pod.labels) and (
            namespace in selector.namespaces
            or matches(
                selector.namespace_labels,
                self._namespaces.get(namespace) or {_NAMESPACE_NAME: namespace},
            )
        )

    def tally(
        self,
        selectors: tuple[PodSelector, ...],
        key: str,
        nodes: NodeSet,
        *,
        terminating: bool = True,
    ) -> Tally:
        """Count the pods on these nodes that all the selectors select."""
        identity = (selectors, key, nodes, terminating)
        if identity not in self._tallies:
            tally = self._tallies[identity] = Tally(self._index, key, nodes)
            self._counting.add(selectors[0], (selectors, terminating, tally))
            for pod, node in self._candidates(selectors[0]):
                if self._is_counted(pod, selectors, terminating):
                    tally.add(node, 1)
        return self._tallies[identity]

    def repelling(self, pod: Schedulable) -> tuple[Tally, ...]:
        """Count the pods whose own anti-affinity is against this one."""
        found = self._repelling.candidates(pod.labels)
        return tuple(tally for selector, tally in found if self.selects(selector, pod))

    def add(self, pod: Schedulable, node: str) -> None:
        self.placed[pod.uid] = pod, node
        for key, by_value in self._by_label.items():
            by_value[pod.labels.get(key)].add(pod.uid)
        self._recount(pod, node, 1)

    def remove(self, uid: str) -> None:
        pod, node = self.placed.pop(uid)
        for key, by_value in self._by_label.items():
            by_value[pod.labels.get(key)].discard(uid)
        self._recount(pod, node, -1)

    def _recount(self, pod: Schedulable, node: str, change: int) -> None:
        for term in pod.constraints.anti_affinity:
            self._pods_with(term).add(node, change)
        for selectors, terminating, tally in self._counting.candidates(pod.labels):
            if self._is_counted(pod, selectors, terminating):
                tally.add(node, change)

    def _is_counted(
        self, pod: Schedulable, selectors: tuple[PodSelector, ...], terminating: bool
    ) -> bool:
        return (terminating or not pod.terminating) and all(self.selects(s, pod) for s in selectors)

    def _pods_with(self, term: AffinityTerm) -> Tally:
        if term not in self._pods_by_term:
            self._pods_by_term[term] = Tally(self._index, term.topology_key, self._index.all)
            self._repelling.add(term.pods, (term.pods, self._pods_by_term[term]))
            self.repelling_terms += 1
        return self._pods_by_term[term]

    def _candidates(self, selector: PodSelector) -> Iterable[tuple[Schedulable, str]]:
        """The placed pods, less those that one label already rules out."""
        if (required := _required_label(selector)) is None:
            return self.placed.values()
        if required.key not in self._by_label:
            by_value = self._by_label[required.key] = defaultdict(set)
            for uid, (pod, _) in self.placed.items():
                by_value[pod.labels.get(required.key)].add(uid)
        by_value = self._by_label[required.key]
        return [self.placed[uid] for value in set(required.values) for uid in by_value[value]]


class _BySelector(Generic[T]):
    """Files things under a label that their selector demands, so a pod meets only a few of them."""

    def __init__(self) -> None:
        self._filed: dict[tuple[str, str], list[T]] = {}
        self._unfiled: list[T] = []

    def add(self, selector: PodSelector, item: T) -> None:
        if (required := _required_label(selector)) is None:
            self._unfiled.append(item)
        else:
            for value in set(required.values):
                self._filed.setdefault((required.key, value), []).append(item)

    def candidates(self, labels: Mapping[str, str]) -> Iterator[T]:
        yield from self._unfiled
        for label in labels.items():
            yield from self._filed.get(label, ())


def _required_label(selector: PodSelector) -> Requirement | None:
    return next((each for each in selector.labels if each.operator == "In"), None)


def _count(counter: Counter[T], key: T, change: int) -> int:
    counter[key] += change
    return counter[key] or counter.pop(key)
