"""Which entry of a schedule is active at a time, and when that next changes."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from migwright.api.miglayout import TIME_PATTERN, ScheduleEntry
from migwright.api.miglayout_status import ScheduleStatus
from migwright.documents.errors import InputError
from migwright.layout.windows import LOOK_AHEAD, spans

_YEARS = range(2000, 3000)


def active_entry(entries: Sequence[ScheduleEntry], now: datetime) -> ScheduleEntry | None:
    """The first entry that is open."""
    is_open = (e for e in entries if any(opens <= now < closes for opens, closes in spans(e, now)))
    return next(is_open, None)


def status(entries: Sequence[ScheduleEntry], now: datetime) -> ScheduleStatus | None:
    """An entry that opens or closes behind an earlier one is no switch."""
    if not entries:
        return None
    open_times = [(entry.name, *span) for entry in entries for span in spans(entry, now)]

    def active_at(moment: datetime) -> str | None:
        return next((name for name, opens, closes in open_times if opens <= moment < closes), None)

    active = active_at(now)
    edges = sorted(
        edge for _, *span in open_times for edge in span if now < edge < now + LOOK_AHEAD
    )
    switches = (edge for edge in edges if active_at(edge) != active)
    return ScheduleStatus(active=active, next=next(switches, None))


def parse_time(text: str, entries: Sequence[ScheduleEntry], now: datetime) -> datetime:
    """Read a time that a person gave. With no offset, it is in the schedule's own time zone."""
    text = text.strip().upper()
    if re.fullmatch(TIME_PATTERN, text):
        local_now = now.astimezone(_zone(entries))
        today = datetime.combine(local_now.date(), time.fromisoformat(text), local_now.tzinfo)
        return today if today >= local_now else today + timedelta(days=1)
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        given = None
    if given is None or given.year not in _YEARS:
        raise InputError("must be a time like 22:00, 2027-01-04T22:00 or 2027-01-04T21:00:00Z")
    return given if given.tzinfo else given.replace(tzinfo=_zone(entries))


def _zone(entries: Sequence[ScheduleEntry]) -> ZoneInfo:
    name, *others = {entry.time_zone for entry in entries} or {str(UTC)}
    if others:
        raise InputError(
            "the schedule has several time zones, so give an offset, as in 2027-01-04T22:00+01:00"
        )
    return ZoneInfo(name)
