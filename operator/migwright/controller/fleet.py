"""The controller's picture of the cluster, and which objects a change in it concerns."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from migwright.api import labels
from migwright.api.conditions import Reason, Verdict
from migwright.api.settings import Settings
from migwright.documents import InputError, Json
from migwright.kube import client, objects
from migwright.kube.objects import MigLayout, MigNode
from migwright.kube.watching import Mirror
from migwright.layout.files import from_config_map
from migwright.layout.rules import Layout
from migwright.lifecycle.observed import Node, Observed, Pod, Role
from migwright.lifecycle.sources import Library, Source

_HELD_BY_BUDGETS = (Reason.EVICTION_BLOCKED, Reason.DRAIN_TIMEOUT)


class Task(NamedTuple):
    kind: client.Kind
    name: str


class Fleet:
    def __init__(self, settings: Settings, wake: Callable[[Task], None]) -> None:
        self.settings, self._wake = settings, wake
        self.library = Library(labelled=settings.labelled)
        self.claiming: dict[str, str] = {}
        """The budget of each node whose claim we have sent, but not yet seen stored or refused."""
        self._changing: dict[str, str] = {}
        self._sources: dict[str, Source | None] = {}
        self._pods_by_node: defaultdict[str, set[str]] = defaultdict(set)

        pod = functools.partial(objects.pod, settings=settings)
        self.nodes = Mirror(client.NODES, objects.node, self._node_changed)
        self.mig_nodes = Mirror(client.MIG_NODES, objects.mig_node, self._mig_node_changed)
        self.layouts = Mirror(client.MIG_LAYOUTS, objects.mig_layout, self._layout_changed)
        self.pods = Mirror(client.PODS, pod, self._pod_changed, "spec.nodeName!=")
        self.budgets = Mirror(
            client.DISRUPTION_BUDGETS,
            objects.disruption_budget,
            lambda *_: self._wake_those_saying(*_HELD_BY_BUDGETS),
        )
        self.mirrors: list[Mirror[Any]] = [
            self.nodes,
            self.mig_nodes,
            self.layouts,
            self.pods,
            self.budgets,
        ]
        if ref := settings.config_map:
            fields = f"metadata.namespace={ref.namespace},metadata.name={ref.name}"
            data = Mirror(client.CONFIG_MAPS, _only_data, self._config_changed, fields)
            self.mirrors.append(data)

    def pods_on(self, name: str) -> list[Pod]:
        return [self.pods.items[key] for key in sorted(self._pods_by_node.get(name, ()))]

    def has_gpus(self, node: Node) -> bool:
        """A selector may also match nodes that are none of our business."""
        return (
            node.name in self.mig_nodes.items
            or node.config_label is not None
            or node.labels.get(labels.MIG_CAPABLE) == "true"
            or any(pod.role is Role.AGENT for pod in self.pods_on(node.name))
        )

    def source(self, name: str) -> Source | None:
        if name not in self._sources:
            mig_node = self.mig_nodes.items.get(name)
            before = mig_node.record.labelled if mig_node else None
            self._sources[name] = self.library.source(self.nodes.items[name].labels, before)
        return self._sources[name]

    def gpu_nodes(self) -> Iterable[Node]:
        return filter(self.has_gpus, self.nodes.items.values())

    def verdict(self, name: str) -> Verdict | None:
        """What the node's status says, unless it was said of an earlier source."""
        mig_node, source = self.mig_nodes.items.get(name), self.source(name)
        if mig_node is None or mig_node.summary.digest != (source and source.digest):
            return None
        return mig_node.summary.verdict

    def observe(self, name: str) -> Observed:
        mig_node = self.mig_nodes.items[name]
        return Observed(
            node=self.nodes.items[name],
            record=mig_node.record,
            report=mig_node.report,
            source=self.source(name),
            pods=tuple(self.pods_on(name)),
            settings=self.settings,
            retry=mig_node.retry,
            shown=self.verdict(name),
            budget_is_free=self._budget_is_free(name),
            disruption_budgets=tuple(self.budgets.items.values()),
        )

    def _budget_is_free(self, name: str) -> bool:
        source = self.source(name)
        if source is None:
            return False
        budget, rollout = source.ref.budget, source.policy.rollout
        holding = (self._changing | self.claiming).items()
        taken = sum(node != name and held == budget for node, held in holding)
        if taken < rollout.allowed(0):  # Spares counting the nodes.
            return True
        sources = (self.source(node.name) for node in self.gpu_nodes())
        return taken < rollout.allowed(sum(bool(s and s.ref.budget == budget) for s in sources))

    def release_claim(self, name: str) -> None:
        if self.claiming.pop(name, None) and name not in self._changing:
            self._wake_those_saying(Reason.WAITING_FOR_BUDGET)

    def _recount(self, name: str) -> None:
        """A place in the budget lasts from the stored claim until our cordon is off."""
        node, mig_node = self.nodes.items.get(name), self.mig_nodes.items.get(name)
        if node and mig_node and mig_node.record.change:
            self._changing[name] = mig_node.record.change.source.budget
        elif name in self._changing and not (node and labels.UNDO in node.annotations):
            del self._changing[name]
            self._wake_those_saying(Reason.WAITING_FOR_BUDGET)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        self._recount(name)
        self._wake(Task(client.MIG_NODES, name))
        if not (old and new and old.labels == new.labels):
            self._sources.pop(name, None)
            self._wake_layouts()

    def _mig_node_changed(self, name: str, old: MigNode | None, new: MigNode | None) -> None:
        self._recount(name)
        self._sources.pop(name, None)
        self._wake(Task(client.MIG_NODES, name))
        if not (old and new and old.summary == new.summary):
            self._wake_layouts()

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if old:
            self._pods_by_node[old.node].discard(key)
            self._wake(Task(client.MIG_NODES, old.node))
        if new:
            self._pods_by_node[new.node].add(key)
            self._wake(Task(client.MIG_NODES, new.node))

    def _layout_changed(self, name: str, old: MigLayout | None, new: MigLayout | None) -> None:
        self._wake(Task(client.MIG_LAYOUTS, name))
        if not (old and new and old.named == new.named):
            self._restock(layouts={key: each.named for key, each in self.layouts.items.items()})

    def _config_changed(self, _key: str, _old: Json | None, new: Json | None) -> None:
        assert self.settings.config_map is not None
        try:
            configs = from_config_map(new, self.settings.config_map.key) if new else {}
        except InputError as error:
            self._restock(configs={}, broken_config=Layout.unreadable(error))
        else:
            self._restock(configs=configs, broken_config=None)

    def _restock(self, **changes: Any) -> None:
        self.library = dataclasses.replace(self.library, **changes)
        self._sources.clear()
        for name in self.mig_nodes.items:
            self._wake(Task(client.MIG_NODES, name))
        self._wake_layouts()

    def _wake_layouts(self) -> None:
        for name in self.layouts.items:
            self._wake(Task(client.MIG_LAYOUTS, name))

    def _wake_those_saying(self, *reasons: str) -> None:
        for name, mig_node in self.mig_nodes.items.items():
            if (verdict := mig_node.summary.verdict) and verdict.reason in reasons:
                self._wake(Task(client.MIG_NODES, name))


def _only_data(body: Json) -> Json:
    return {"data": body.get("data", {})}
