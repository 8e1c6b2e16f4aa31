"""Drift is repaired only so often, since whatever causes it may go on."""

from datetime import datetime, timedelta

from migwright.api.conditions import Reason
from migwright.api.mignode import Stall
from migwright.view.observed import Observed

MAX_REPAIRS = 3
REPAIR_PERIOD = timedelta(hours=1)


def is_repair(seen: Observed) -> bool:
    """A node that differs from a layout which it held in this boot was changed by another tool."""
    return seen.is_verified


def repairs_with_this(seen: Observed) -> tuple[datetime, ...]:
    """The repairs to remember when a change begins."""
    return (*_recent_repairs(seen), seen.at) if is_repair(seen) else ()


def stall_at_limit(seen: Observed) -> Stall | None:
    if len(_recent_repairs(seen)) < MAX_REPAIRS:
        return None
    message = (
        f"Node {seen.node.name}: its GPUs were repaired {MAX_REPAIRS} times in an hour, and have "
        f"changed again. Find what else changes them. {seen.retry_advice}"
    )
    return Stall(reason=Reason.DRIFT_LIMIT, message=message, digest=seen.digest)


def _recent_repairs(seen: Observed) -> list[datetime]:
    return [when for when in seen.record.repairs if seen.at - when < REPAIR_PERIOD]
