"""The types of a MigLayout's fields that take more than a type annotation to check."""

import re
from collections.abc import Collection
from datetime import timedelta
from typing import Annotated

import pydantic

from migwright.hardware.names import (
    PCI_ADDRESS_PATTERN,
    UUID_PATTERN,
    WHOLE,
    parse_device,
    parse_profile,
)

MAX_POOL_COUNT = 1_000_000
DURATION_PATTERN = "^(?:([0-9]{1,4})h)?(?:([0-9]{1,5})m)?(?:([0-9]{1,6})s)?$"
NOT_A_DURATION = "must be a duration above zero, like 90s, 10m or 1h30m"


def to_timedelta(text: object) -> timedelta:
    match = re.fullmatch(DURATION_PATTERN, text) if isinstance(text, str) else None
    hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0)
    if not hours + minutes + seconds:
        raise ValueError(NOT_A_DURATION)
    return timedelta(hours=hours, minutes=minutes, seconds=seconds)


def _check_duration(text: object) -> object:
    to_timedelta(text)
    return text


def _check_profiles(given: Collection[str]) -> Collection[str]:
    if WHOLE in map(str.lower, given):
        raise ValueError("whole is no instance: set migEnabled: false, or put it in onDemand")
    return _check_sizes(given)


def _check_sizes(given: Collection[str]) -> Collection[str]:
    names = [WHOLE if name.lower() == WHOLE else parse_profile(name) for name in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]} is given twice")
    return given


def _check_totals(given: dict[str, int]) -> dict[str, int]:
    _check_sizes(given)
    return {
        WHOLE if name.lower() == WHOLE else str(parse_profile(name)): count
        for name, count in given.items()
    }


Duration = Annotated[str, pydantic.BeforeValidator(_check_duration)]
Count = Annotated[int, pydantic.Field(strict=True, ge=0, le=1000)]
Counts = Annotated[
    dict[str, Count], pydantic.Field(max_length=16), pydantic.AfterValidator(_check_profiles)
]
# A profile's spelling is left alone, because it is part of the layout's digest.
Size = Annotated[
    str,
    pydantic.Field(max_length=40),
    pydantic.AfterValidator(lambda name: WHOLE if name.lower() == WHOLE else name),
]
"""A profile, or `whole`."""
Sizes = Annotated[
    tuple[Size, ...], pydantic.Field(max_length=16), pydantic.AfterValidator(_check_sizes)
]
Totals = Annotated[
    dict[str, Annotated[int, pydantic.Field(strict=True, ge=0, le=MAX_POOL_COUNT)]],
    pydantic.Field(max_length=16),
    pydantic.AfterValidator(_check_totals),
]
Device = Annotated[
    int | str,
    pydantic.BeforeValidator(parse_device),
    pydantic.WithJsonSchema({"minimum": 0, "pattern": f"^({PCI_ADDRESS_PATTERN}|{UUID_PATTERN})$"}),
]
Model = Annotated[str, pydantic.Field(min_length=1, max_length=96)]
