"""The simulated nvidia-smi's listings, in the columns of driver 580."""

from collections.abc import Iterator

from migwright.sandbox.gpu.state import Card, Machine

Cards = list[tuple[int, Card]]

_HEADINGS = {"memory.total": "memory.total [MiB]", "used_memory": "used_gpu_memory [MiB]"}


def version(machine: Machine) -> list[str]:
    full = machine.driver_version
    return [
        f"NVIDIA-SMI version  : {full}",
        f"NVML version        : {'.'.join(full.split('.')[:2])}",
        f"DRIVER version      : {full}",
        "CUDA Version        : 13.0",
    ]


def gpus(cards: Cards) -> list[str]:
    lines = []
    for index, card in cards:
        lines.append(f"GPU {index}: {card.name} (UUID: {card.uuid})")
        for number, (instance, compute) in enumerate(card.devices()):
            name = instance.device_name(compute.profile)
            lines.append(f"  MIG {name:11} Device {number:2}: (UUID: {compute.uuid})")
    return lines


def csv(fields: list[str], rows: Iterator[dict[str, object]], *, header: bool) -> list[str]:
    lines = [", ".join(str(row.get(field, "[N/A]")) for field in fields) for row in rows]
    return [", ".join(_HEADINGS.get(field, field) for field in fields)] * header + lines


def query_gpus(machine: Machine, cards: Cards) -> Iterator[dict[str, object]]:
    for index, card in cards:
        modes = ("Disabled", "Enabled") if card.profiles else ("[N/A]",)
        yield {
            "index": index,
            "name": card.name,
            "uuid": card.uuid,
            "pci.bus_id": card.bus_id,
            "pci.device_id": f"0x{card.device_id:08X}",
            "pci.sub_device_id": f"0x{card.subsystem_id:08X}",
            "memory.total": f"{card.memory_mib} MiB",
            "driver_version": machine.driver_version,
            "mig.mode.current": modes[card.mig_enabled],
            "mig.mode.pending": modes[card.mig_pending],
            "persistence_mode": "Enabled",
        }


def query_processes(machine: Machine, cards: Cards) -> Iterator[dict[str, object]]:
    for _, card in cards:
        pids = (pid for pid, device in machine.processes.items() if device in card.uuids())
        yield from ({"pid": pid, "gpu_uuid": card.uuid} for pid in pids)


def profiles(cards: Cards) -> list[str]:
    rows = []
    for index, card in cards:
        for each in card.profiles:
            ce, dec, enc, jpeg, ofa = (
                each.engines.get(name, 0) for name in ("ce", "dec", "enc", "jpeg", "ofa")
            )
            first = (
                f"{index:4}  MIG {each.name:15} {each.id:2}    {card.free(each):2}/{each.limit:<8} "
                f"{each.memory_mib / 1024:<10.2f} No     {each.sms:<6} {dec:<5} {enc}"
            )
            rows.append([first, f"{ce:64} {jpeg:5} {ofa:5}"])
    heading = [
        " GPU instance profiles:",
        " GPU   Name               ID    Instances   Memory     P2P    SM    DEC   ENC",
        "                                Free/Total   GiB              CE    JPEG  OFA",
    ]
    return _box(79, heading, rows)


def placements(cards: Cards) -> list[str]:
    return [
        f"GPU {index:2} Profile ID {each.id:2} Placement{'s' if len(each.starts) > 1 else ' '}: "
        f"{{{','.join(map(str, each.starts))}}}:{each.size}"
        for index, card in cards
        for each in card.profiles
    ]


def instances(cards: Cards) -> list[str]:
    rows = [
        [f"{i:4}  MIG {e.profile.name:15} {e.profile.id:2} {e.id:8} {e.start:10}:{e.profile.size}"]
        for i, card in cards
        for e in card.instances
    ]
    heading = [
        " GPU instances:",
        " GPU   Name               Profile  Instance   Placement",
        "                            ID       ID       Start:Size",
    ]
    return _box(57, heading, rows)


def computes(cards: Cards) -> list[str]:
    rows = [
        [
            f"{index:4} {instance.id:6}       MIG {instance.device_name(each.profile):15} "
            f"{each.profile.id:2} {each.id:9} {each.start:10}:{each.profile.slices}"
        ]
        for index, card in cards
        for instance, each in card.devices()
    ]
    heading = [
        " Compute instances:",
        " GPU     GPU       Name             Profile   Instance   Placement",
        "       Instance                       ID        ID       Start:Size",
        "         ID",
    ]
    return _box(68, heading, rows)


def compute_profiles(cards: Cards) -> list[str]:
    rows = [
        [f"{index:4} {instance.id:6}       MIG {instance.device_name(p):15} {p.id:2} {p.sms:9}"]
        for index, card in cards
        for instance in card.instances
        for p in card.compute_profiles(instance)
    ]
    heading = [" Compute instance profiles:", " GPU  Instance     Name             Profile      SM"]
    return _box(57, heading, rows)


def _box(width: int, heading: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    rule = f"+{'-' * width}+"
    lines = [rule, *(f"|{line:{width}}|" for line in (*heading, "=" * width))]
    for row in rows:
        lines += [*(f"|{line:{width}}|" for line in row), rule]
    return lines
