"""Whether one rule's instances fit one GPU, and if not, why and what would."""

from collections import Counter
from collections.abc import Iterator

from migwright.hardware import placement
from migwright.hardware.inventory import Gpu, describe_counts
from migwright.hardware.names import device_name, parse_profile
from migwright.hardware.placement import Devices, Wanted
from migwright.hardware.profiles import (
    Profile,
    compute_sizes,
    find_profile,
    nearest_profile,
    whole_gpu,
)
from migwright.layout.rules import Problem, Rule

_ENGINES = {"dec": "decoders", "enc": "encoders", "jpeg": "JPEG engines", "ofa": "OFA engines"}


def fit(rule: Rule, gpu: Gpu) -> tuple[Wanted, list[Problem]]:
    def problem(reason: str, field: str, message: str) -> Problem:
        return Problem(reason=reason, field=field, gpu=gpu.index, message=f"{gpu} {message}")

    if not rule.mig_enabled:
        return (), []
    if not gpu.mig_capable:
        advice = "does not support MIG. Leave it out of the rule."
        return (), [problem("NotMigCapable", rule.fields.devices, advice)]
    counts = {name: count for name, count in rule.instances.items() if count}
    if counts and not gpu.profiles:
        advice = (
            f"is not in the catalogue (PCI id {gpu.pci_id}), and its driver lists no profiles "
            "while MIG is off. Enable MIG with no instances first, or add a catalogue file."
        )
        return (), [problem("UnknownModel", rule.fields.instances, advice)]

    devices: Counter[tuple[Profile, int]] = Counter()
    errors = []
    for text, count in counts.items():
        name, field = parse_profile(text), f"{rule.fields.instances}.{text}".lstrip(".")
        profile = find_profile(gpu.profiles, name)
        if profile is None:
            nearest = nearest_profile(gpu.profiles, name, count).name
            advice = f"has no profile {name.instance}. Did you mean {nearest}?"
            errors.append(problem("UnknownProfile", field, advice))
        elif name.compute not in (sizes := compute_sizes(profile.slices)):
            offered = ", ".join(device_name(profile.name, size) for size in sizes)
            errors.append(problem("UnknownProfile", field, f"has no {name}. It has {offered}."))
        else:
            devices[profile, name.compute] += count
    if errors:
        return (), errors

    wanted = placement.pack(devices)
    for reason, cause in _misfits(gpu, wanted):
        message = (
            f"cannot hold {_describe(devices)}: {cause}. "
            f"The nearest that fits is {_describe(placement.nearest_fit(gpu.profiles, devices))}."
        )
        return (), [problem(reason, rule.fields.instances, message)]
    return wanted, []


def _misfits(gpu: Gpu, wanted: Wanted) -> Iterator[tuple[str, str]]:
    """The causes that rule the instances out, the easiest to understand first."""
    if placement.arrangements(gpu.profiles, wanted):
        return
    whole = whole_gpu(gpu.profiles)
    if profile := placement.over_limit(wanted):
        yield "TooManyInstances", f"it allows at most {profile.max_instances} x {profile.name}"
    if (slices := sum(shape.profile.slices for shape in wanted)) > whole.slices:
        yield "DoesNotFit", f"they need {slices} compute slices, and it has {whole.slices}"
    if (size := sum(shape.profile.size for shape in wanted)) > whole.size:
        yield "DoesNotFit", f"they need {size} memory slices, and it has {whole.size}"
    if short := placement.short_engine(gpu.profiles, wanted):
        engine, needed, present = short
        yield "MediaEngines", f"they need {needed} {_ENGINES[engine]}, and it has {present}"
    yield "DoesNotFit", "every way to place them overlaps"


def _describe(devices: Devices) -> str:
    counts = {device_name(profile.name, size): n for (profile, size), n in devices.items()}
    return describe_counts(Counter(counts))
