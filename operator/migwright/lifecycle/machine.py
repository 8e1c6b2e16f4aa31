"""The lifecycle's one entry point."""

import typing
from collections.abc import Callable

from migwright.api import labels
from migwright.api.mignode import MigNodeSpec, Stage
from migwright.hardware.strategy import Strategy
from migwright.lifecycle import cutting, draining, neighbours, reconfiguring, verifying, waiting
from migwright.lifecycle.observed import Observed
from migwright.lifecycle.progress import Underway
from migwright.lifecycle.steps import Step, Store

_STAGES: dict[Stage, Callable[[Underway], Step]] = {
    Stage.CORDONING: draining.cordoning,
    Stage.EVICTING: draining.evicting,
    Stage.PAUSING: reconfiguring.pausing,
    Stage.APPLYING: reconfiguring.applying,
    Stage.REBOOTING: reconfiguring.rebooting,
    Stage.ROLLING_BACK: reconfiguring.rolling_back,
    Stage.STRANDED: reconfiguring.stranded,
    Stage.VERIFYING: verifying.verifying,
}


def next_step(seen: Observed) -> Step:
    """Decide one step. The node must already carry the marks that its record implies."""
    record = _updated_memory(seen)
    if record != seen.record:
        return Store(record)
    if record.change is None or seen.settings.observe_only:
        return waiting.step(seen)
    work = Underway(seen, record.change)
    if seen.node.boot_id != record.change.boot_id and record.change.stage is not Stage.REBOOTING:
        return work.end()  # The boot undid whatever was done, so start from what is there now.
    return _STAGES[record.change.stage](work)


def _updated_memory(seen: Observed) -> MigNodeSpec:
    """Note what must be remembered, and forget what no longer applies."""
    record, source, label = seen.record, seen.source, seen.node.config_label
    if seen.retry != record.retried:
        change = record.change
        stranded = change and change.stage is Stage.STRANDED
        return record.but(
            retried=seen.retry,
            change=None if stranded or not change else change.but(excused=change.stuck),
            stall=None,
            labelled=None,
            inherited_label=None,
            stuck_mode=None,
            repairs=(),
            cuts=tuple(cut for cut in record.cuts if not cut.failure),
        )
    strategy = seen.settings.strategy or seen.node.labels.get(labels.STRATEGY)
    if strategy in typing.get_args(Strategy):
        record = record.but(strategy=strategy)
    if seen.settings.observe_only or neighbours.other_manager(seen):
        record = record.but(inherited_label=label)  # The node is still to be taken over.
    elif record.inherited_label != label:
        record = record.but(inherited_label=None)
    if source is None or not label:
        record = record.but(labelled=None)
    elif not (source.trouble or source.layout.errors):
        record = record.but(labelled=source.ref)
    if record.stall and record.stall.digest != seen.digest:
        record = record.but(stall=None)
    cut = record.open_cut
    if cut and not record.change and (cut.digest != seen.digest or cutting.is_stale(cut, seen.at)):
        record = record.without_open_cut()
    if record.stuck_mode and record.stuck_mode.boot_id != seen.node.boot_id:
        record = record.but(stuck_mode=None)
    orphan = source is None or source.is_missing
    if orphan and record.verified and record.verified.boot_id != seen.node.boot_id:
        record = record.but(verified=None)
    return record
