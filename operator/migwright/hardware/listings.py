"""What nvidia-smi prints for -L and mig -lgip, -lgipp and -lgi.

Column widths differ between drivers, so rows are recognised by their tokens. No row of one
listing looks like a row of another, so each parser can be given a whole terminal log.
"""

import dataclasses
import re

from migwright.documents import schema
from migwright.documents.errors import InputError
from migwright.hardware.catalogue import GpuModel
from migwright.hardware.profiles import Engines, whole_gpu
from migwright.text import some_of


@dataclasses.dataclass(frozen=True)
class ProfileRow:
    gpu: int
    name: str
    id: int
    free: int
    total: int
    memory_gib: float
    sms: int
    engines: Engines


@dataclasses.dataclass(frozen=True)
class PlacementRow:
    gpu: int
    profile_id: int
    starts: tuple[int, ...]
    size: int


@dataclasses.dataclass(frozen=True)
class InstanceRow:
    gpu: int
    name: str
    profile_id: int
    id: int
    start: int
    size: int


@dataclasses.dataclass(frozen=True)
class DeviceRow:
    name: str  # The compute instance's, which drops a suffix such as +me.
    uuid: str


@dataclasses.dataclass(frozen=True)
class GpuRow:
    index: int
    name: str
    uuid: str
    devices: list[DeviceRow]


def _row(*tokens: str) -> re.Pattern[str]:
    return re.compile(r"\|\s*" + r"\s+".join(tokens) + r"\s*\|")


_N = r"(\d{1,9})"
_NAME = r"MIG\s+(\S{1,40})"
_PROFILE = _row(
    _N,
    _NAME,
    _N,
    rf"{_N}/{_N}",
    r"(\d{1,9}\.\d{1,9})",
    r"\w+",
    _N,
    _N,
    rf"{_N}\s*\|\s*\|\s*{_N}",
    _N,
    _N,
)
_INSTANCE = _row(_N, _NAME, _N, _N, f"{_N}:{_N}")
_PLACEMENT = re.compile(
    rf"GPU\s+{_N}\s+Profile ID\s+{_N}\s+Placements?\s*:\s*\{{(\d{{1,9}}(?:,\s*\d{{1,9}})*)\}}:{_N}"
)
_GPU = re.compile(r"GPU (\d{1,9}): (.{1,96}?) \(UUID: (\S+)\)")
_DEVICE = re.compile(r"MIG\s+(\S+)\s+Device\s+\d+: \(UUID: (\S+)\)")


def parse_profiles(text: str) -> list[ProfileRow]:
    rows = []
    for gpu, name, id_, free, total, memory, *counts in _PROFILE.findall(text):
        sms, dec, enc, ce, jpeg, ofa = map(int, counts)
        engines = Engines(ce=ce, dec=dec, enc=enc, jpeg=jpeg, ofa=ofa)
        rows.append(
            ProfileRow(int(gpu), name, int(id_), int(free), int(total), float(memory), sms, engines)
        )
    return rows


def parse_placements(text: str) -> list[PlacementRow]:
    return [
        PlacementRow(int(gpu), int(id_), tuple(map(int, starts.split(","))), int(size))
        for gpu, id_, starts, size in _PLACEMENT.findall(text)
    ]


def parse_instances(text: str) -> list[InstanceRow]:
    return [InstanceRow(int(gpu), name, *map(int, n)) for gpu, name, *n in _INSTANCE.findall(text)]


def parse_gpus(text: str) -> list[GpuRow]:
    gpus: list[GpuRow] = []
    for line in (each.strip(" \t\ufeff") for each in text.splitlines()):
        if gpu := _GPU.fullmatch(line):
            gpus.append(GpuRow(int(gpu[1]), gpu[2], gpu[3], []))
        elif gpus and (device := _DEVICE.fullmatch(line)):
            gpus[-1].devices.append(DeviceRow(device[1], device[2]))
    return gpus


def model_from_transcript(text: str, key: str) -> GpuModel:
    """Build a catalogue entry from the output of -lgip and -lgipp, and of -L if it is there."""
    if "\0" in text:
        raise InputError("not UTF-8 text: if it is UTF-16, save it again as UTF-8")
    rows = parse_profiles(text)
    if not rows:
        raise InputError("no profile table found: add the output of `nvidia-smi mig -lgip`")
    gpu = rows[0].gpu
    own = {row.id: row for row in rows if row.gpu == gpu}
    if any(row.id not in own or row.name != own[row.id].name for row in rows):
        raise InputError("shows GPUs of several models: run nvidia-smi with -i for one of them")
    placements = {row.profile_id: row for row in parse_placements(text) if row.gpu == gpu}
    if lacking := some_of(row.name for row in own.values() if row.id not in placements):
        raise InputError(f"no placements for {lacking}: add the output of `nvidia-smi mig -lgipp`")
    table = [
        {
            "name": row.name,
            "id": row.id,
            "maxInstances": row.total,
            "starts": placements[row.id].starts,
            "size": placements[row.id].size,
            "memoryGib": row.memory_gib,
            "sms": row.sms,
            "engines": row.engines,
        }
        for row in own.values()
    ]
    names = list({row.name for row in parse_gpus(text) if row.index == gpu})
    entry = {"key": key, "productNames": names, "evidence": "transcript", "profiles": table}
    model = schema.parse(GpuModel, entry)
    if placements.keys() - own.keys() or whole_gpu(model.profiles).starts != (0,):
        raise InputError("the profile table is cut short: add the whole of `nvidia-smi mig -lgip`")
    return model
