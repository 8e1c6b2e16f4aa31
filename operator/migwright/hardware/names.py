"""The spelling of MIG profiles and PCI ids."""

import dataclasses
import functools
import re

_ATTRIBUTE = "[a-z]+([.][a-z]+)?"
# Written in the subset that RE2 shares with Python, because the CRD uses it too.
PROFILE_PATTERN = f"(([1-9])c[.])?([1-9])g([.]([0-9]{{1,4}})gb)?([+-]{_ATTRIBUTE}(,{_ATTRIBUTE})*)?"
NVIDIA = 0x10DE


@dataclasses.dataclass(frozen=True)
class ProfileName:
    """`[<compute>c.]<slices>g[.<memory>gb][suffix]`, such as 3g, 1g.10gb+me or 1c.3g.20gb."""

    compute: int
    slices: int
    memory_gb: int | None
    suffix: str

    @property
    def instance(self) -> str:
        """The name of the GPU instance, whichever part of it is meant."""
        memory = "" if self.memory_gb is None else f".{self.memory_gb}gb"
        return f"{self.slices}g{memory}{self.suffix}"

    def __str__(self) -> str:
        return self.instance if self.compute == self.slices else f"{self.compute}c.{self.instance}"


@functools.lru_cache(maxsize=1024)
def parse_profile(text: str) -> ProfileName:
    match = re.fullmatch(PROFILE_PATTERN, text.lower())
    if match is None:
        meant = re.sub(r"gb\.", "gb+", text.lower().removeprefix("nvidia.com/").strip())
        meant = meant.removeprefix("mig-").removeprefix("mig ")
        hint = meant if re.fullmatch(PROFILE_PATTERN, meant) else "3g, 1g.10gb or 1g.10gb+me"
        raise ValueError(f"{text[:40]!r} is not a profile name: write it like {hint}")
    _, compute, slices, _, memory, suffix = match.groups()[:6]
    return ProfileName(
        compute=int(compute or slices),
        slices=int(slices),
        memory_gb=None if memory is None else int(memory),
        suffix=suffix or "",
    )


@functools.lru_cache(maxsize=1024)
def device_name(profile: str, compute: int) -> str:
    """Name the MIG device that has `compute` slices of a GPU instance."""
    return str(dataclasses.replace(parse_profile(profile), compute=compute))


def label_spelling(profile: str) -> str:
    """Spell a profile as resource names and label values do, which cannot hold a plus."""
    return profile.replace("+", ".")


@dataclasses.dataclass(frozen=True)
class PciId:
    """A device id and perhaps a subsystem id, each with its vendor in the low 16 bits."""

    device: int
    subsystem: int | None = None

    @classmethod
    def parse(cls, text: str) -> "PciId | None":
        """Read 0x20B5, 0x20B510DE or 0x20B510DE:0x153310DE; anything else is no PCI id."""
        match = re.fullmatch(r"0x([0-9a-f]{4}|[0-9a-f]{8})(?::0x([0-9a-f]{8}))?", text.lower())
        if match is None:
            return None
        device = int(match[1], 16)
        return cls(
            device << 16 | NVIDIA if len(match[1]) == 4 else device,
            int(match[2], 16) if match[2] else None,
        )

    def covers(self, card: "PciId") -> bool:
        return self.device == card.device and self.subsystem in (None, card.subsystem)

    def __str__(self) -> str:
        parts = (self.device, self.subsystem)
        return ":".join(f"0x{part:08X}" for part in parts if part is not None)
