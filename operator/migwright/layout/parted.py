"""The v1 config format of NVIDIA's mig-parted."""

import re
from typing import Annotated, Any, Literal, Self

import pydantic

from migwright.api.field_types import Counts
from migwright.documents import schema
from migwright.documents.errors import InputError
from migwright.documents.models import Frozen
from migwright.documents.yaml_files import Document
from migwright.hardware.names import PciId
from migwright.layout.rules import FieldPaths, Layout, Problem, Rule

MAX_CONFIGS = 1000
MAX_ENTRIES = 128


class _Hyphenated(Frozen):
    model_config = pydantic.ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class _Entry(_Hyphenated):
    device_filter: tuple[str, ...] = ()
    devices: tuple[pydantic.StrictInt, ...] | None
    mig_enabled: pydantic.StrictBool | None
    mig_devices: Counts | None = None

    @pydantic.field_validator("device_filter", mode="before")
    @classmethod
    def _read_filters(cls, value: object) -> list[str]:
        return [_pci_id(each) for each in (value if isinstance(value, list) else [value]) if each]

    @pydantic.field_validator("devices", mode="before")
    @classmethod
    def _all_or_a_list(cls, value: object) -> object:
        if isinstance(value, list):
            return value
        if str(value).lower() != "all":
            example = value if re.fullmatch(r"\d+(, ?\d+)*", str(value)) else "0, 1"
            raise ValueError(f"must be all, or a list of indices: write [{example}]")
        return None

    @pydantic.model_validator(mode="after")
    def _devices_suit_the_mode(self) -> Self:
        if self.mig_enabled and self.mig_devices is None:
            raise ValueError("mig-enabled: true needs mig-devices; write {} for none")
        if self.mig_devices and not self.mig_enabled:
            raise ValueError("mig-devices needs mig-enabled: true")
        if self.mig_devices and not any(self.mig_devices.values()):
            raise ValueError("every count in mig-devices is 0; write {} for none")
        return self


class _Entries(pydantic.RootModel[Any], defer_build=True):
    root: Annotated[tuple[_Entry, ...], pydantic.Field(min_length=1, max_length=MAX_ENTRIES)]


class _File(_Hyphenated):
    version: Literal["v1"]
    mig_configs: dict[Any, Any] = pydantic.Field(min_length=1, max_length=MAX_CONFIGS)


def parse_configs(document: Document) -> dict[str, Layout]:
    """Read each config on its own, so that a mistake in one does not stop the others."""
    configs = {
        str(name): _layout(entries, f"mig-configs.{name}")
        for name, entries in schema.parse(_File, document.data).mig_configs.items()
    }
    # mig-parted takes the last of two equal keys, so files that rely on it must go on working.
    for key in document.repeated_keys:
        name = next((str(each) for each in key.path[1:2] if each in configs), next(iter(configs)))
        error = key.as_error()
        configs[name] = configs[name].with_warning(
            Problem(
                reason="RepeatedKey",
                field=error.field,
                message=f"{error.message}; the last counts.",
            )
        )
    return configs


def _layout(data: object, at: str) -> Layout:
    try:
        entries = schema.parse(_Entries, data, at=at).root
    except InputError as error:
        return Layout.unreadable(error)
    return Layout(tuple(_rule(entry, f"{at}[{index}]") for index, entry in enumerate(entries)))


def _rule(entry: _Entry, at: str) -> Rule:
    return Rule(
        models=entry.device_filter or None,
        devices=entry.devices,
        mig_enabled=bool(entry.mig_enabled),
        instances=dict(sorted((entry.mig_devices or {}).items())),
        fields=FieldPaths(at, f"{at}.device-filter", f"{at}.devices", f"{at}.mig-devices"),
    )


def _pci_id(value: object) -> str:
    """Read `<id>[:<subsystem>]` as Go does, where a leading zero means octal."""
    parts = [re.sub("^0(?=[0-7])", "0o", part.strip()) for part in str(value).split(":")]
    try:
        numbers = [int(part, 0) for part in parts]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 2) or not all(0 <= number < 1 << 32 for number in numbers):
        raise ValueError(f"{str(value)[:40]!r} is not a PCI id like 0x20B010DE")
    return str(PciId(*numbers))
