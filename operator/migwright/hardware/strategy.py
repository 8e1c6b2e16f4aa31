"""How the NVIDIA device plugin names a node's GPUs and MIG devices."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from migwright.hardware.inventory import Gpu
from migwright.hardware.names import label_spelling

Strategy = Literal["none", "single", "mixed"]

WHOLE_GPU = "nvidia.com/gpu"
_MIG_PREFIX = "nvidia.com/mig-"


class Offer(NamedTuple):
    resource: str
    uuid: str
    start: int | None  # None for a whole GPU.


def is_gpu_resource(name: str) -> bool:
    return plain_resource(name) == WHOLE_GPU or name.startswith(_MIG_PREFIX)


def plain_resource(name: str) -> str:
    """Drop the suffix that time-slicing may add."""
    return name.removesuffix(".shared")


def plain_device(device_id: str) -> str:
    """Drop the replica number that time-slicing adds."""
    return device_id.partition("::")[0]


def offers(gpu: Gpu, strategy: Strategy) -> Iterator[Offer]:
    """What a plugin that started now would offer of this GPU."""
    if strategy == "none" or not gpu.mig_enabled:
        yield Offer(WHOLE_GPU, gpu.uuid, None)
        return
    for instance in gpu.instances:
        placement = instance.placement
        mixed = _MIG_PREFIX + label_spelling(placement.profile)
        for uuid in instance.uuids:
            yield Offer(mixed if strategy == "mixed" else WHOLE_GPU, uuid, placement.start)
