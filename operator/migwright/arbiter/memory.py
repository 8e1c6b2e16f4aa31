"""Keeps a node's record current: retries, what its labels say, and the policies' own notes."""

import typing

from migwright.api import labels
from migwright.api.mignode import MigNodeSpec, Stage
from migwright.change.steps import End
from migwright.devices import dra, neighbours, providers
from migwright.hardware.strategy import Strategy
from migwright.policies.registry import POLICIES
from migwright.view.observed import Observed


def updated(seen: Observed) -> MigNodeSpec:
    """Note what must be remembered, and forget what no longer applies."""
    if seen.retry != seen.record.retried:
        return _retried(seen)
    record, source, label = seen.record, seen.source, seen.node.config_label
    record = record.but(published=dra.to_remember(seen) if record.change else None)
    strategy = (
        providers.of(seen).strategy
        or seen.settings.strategy
        or seen.node.labels.get(labels.STRATEGY)
    )
    if strategy in typing.get_args(Strategy):
        record = record.but(strategy=strategy)
    if seen.settings.observe_only or neighbours.other_manager(seen):
        record = record.but(inherited_label=label)  # The node is still to be taken over.
    elif record.inherited_label != label:
        record = record.but(inherited_label=None)
    if source is None or not label:
        record = record.but(labelled=None)
    elif not (source.error or source.layout.errors):
        record = record.but(labelled=source.ref)
    if record.stuck_mode and record.stuck_mode.boot_id != seen.node.boot_id:
        record = record.but(stuck_mode=None)
    for policy in POLICIES.values():
        record = policy.forget(seen, record)
    return record


def after_change(seen: Observed, end: End) -> MigNodeSpec:
    """Drop the change. With it go the cordon, the pause and the place in the budget."""
    record, change = seen.record, seen.record.change
    assert change is not None
    record = record.but(change=None, published=None, stuck_mode=end.stuck_mode or record.stuck_mode)
    return POLICIES[change.cause].ended(seen, record, end)


def _retried(seen: Observed) -> MigNodeSpec:
    """Forget every failure. A change goes on, unless it was left after a failed rollback."""
    record, change = seen.record, seen.record.change
    goes_on = change is not None and change.stage is not Stage.STRANDED
    return record.but(
        retried=seen.retry,
        change=change.but(failure_acknowledged=change.stuck) if change and goes_on else None,
        stall=None,
        labelled=None,
        inherited_label=None,
        stuck_mode=None,
        repairs=(),
        plugin_restart=None,
        cuts=tuple(cut for cut in record.cuts if not cut.failure),
    )
