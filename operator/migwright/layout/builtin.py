"""The layouts that mig-manager generates, made here from each node's own tables."""

import dataclasses
from collections.abc import Sequence

from migwright.hardware.inventory import Gpu
from migwright.hardware.names import ProfileName, from_label_spelling, parse_profile
from migwright.hardware.profiles import find_profile, whole_gpu
from migwright.layout.rules import Layout, Rule

NAMES = ("all-disabled", "all-enabled", "all-balanced", "all-<profile>")


@dataclasses.dataclass(frozen=True)
class Balanced(Layout):
    def rules_for(self, gpus: Sequence[Gpu]) -> tuple[Rule, ...]:
        quarters = {"1g": 2, "2g": 1}
        small = [gpu.index for gpu in gpus if gpu.profiles and whole_gpu(gpu.profiles).slices < 7]
        return (
            Rule(instances=quarters | {"3g": 1}),
            *(Rule(devices=(index,), instances=quarters) for index in small),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Filled(Layout):
    """As many of one profile as fit, on the GPUs that have that profile."""

    profile: ProfileName

    def rules_for(self, gpus: Sequence[Gpu]) -> tuple[Rule, ...]:
        rules = tuple(
            Rule(devices=(gpu.index,), instances={found.name: found.max_instances})
            for gpu in gpus
            if (found := find_profile(gpu.profiles, self.profile))
        )
        # Where no GPU has it, ask for it all the same: validation will name the nearest.
        return rules or (Rule(instances={str(self.profile): 1}),)


def find(name: str) -> Layout | None:
    match name.split("-", 1):
        case ["all", "disabled"]:
            return Layout((Rule(mig_enabled=False),))
        case ["all", "enabled"]:
            return Layout((Rule(),))
        case ["all", "balanced"]:
            return Balanced()
        case ["all", spelling]:
            try:
                profile = parse_profile(from_label_spelling(spelling))
            except ValueError:
                return None
            return Filled(profile=profile) if profile.compute == profile.slices else None
    return None
