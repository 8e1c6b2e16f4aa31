"""Stands in for nvidia-smi: the MIG listings and commands, -L, queries and resets."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from migwright.sandbox.gpu import smi_tables, state
from migwright.sandbox.gpu.smi_tables import Cards
from migwright.sandbox.gpu.state import Machine, MachineFile, Refused

ROOT_VARIABLE = "SIMULATED_ROOT"
"""Names the host folder that stands for this process's root. Unset, it runs in a container."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nvidia-smi", description="Simulated.", allow_abbrev=False)
    parser.add_argument("mode", nargs="?", choices=["mig"], help="work on MIG instances")
    for flags in (["-L", "--list-gpus"], ["-r", "--gpu-reset"], ["--version"], ["-C"]):
        parser.add_argument(*flags, action="store_true")
    for flag in ("-lgip", "-lgipp", "-lgi", "-lci", "-lcip", "-dci", "-dgi"):
        parser.add_argument(flag, action="store_true")
    for flag in ("-i", "-gi", "-ci", "-cgi", "--query-gpu", "--query-compute-apps", "--format"):
        parser.add_argument(flag)
    parser.add_argument("-cci", nargs="?", const="")
    parser.add_argument("-mig", type=str.upper, choices=["0", "1", "DISABLED", "ENABLED"])
    return parser


def _run(machine: Machine, arguments: argparse.Namespace, root: str | None) -> int:
    if not machine.loaded:
        print("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
        return state.NOT_LOADED
    wanted = arguments.i.split(",") if arguments.i else None
    cards = [
        (index, card)
        for index, card in enumerate(machine.cards)
        if wanted is None or {str(index), card.uuid, card.bus_id} & set(wanted)
    ]
    if not cards:
        print("No devices were found")
        return state.NOT_FOUND
    if arguments.mode:
        return _mig(machine, cards, arguments)
    if arguments.mig:
        return _set_mode(machine, cards, arguments.mig in ("1", "ENABLED"), root)
    if arguments.gpu_reset:
        return _reset(machine, cards, root)
    if arguments.version:
        lines = smi_tables.version(machine)
    elif fields := arguments.query_gpu or arguments.query_compute_apps:
        header = "noheader" not in (arguments.format or "")
        query = smi_tables.query_gpus if arguments.query_gpu else smi_tables.query_processes
        lines = smi_tables.csv(fields.split(","), query(machine, cards), header=header)
    else:
        lines = smi_tables.gpus(cards)
    print(*lines, sep="\n")
    return 0


def _set_mode(machine: Machine, cards: Cards, enabled: bool, root: str | None) -> int:
    verb = "enable" if enabled else "disable"
    for _, card in cards:
        try:
            pending = machine.set_mode(card, enabled, root)
        except Refused as refusal:
            print(f"Unable to {verb} MIG Mode for GPU {card.bus_id}: {refusal}")
            if refusal.code != state.UNSUPPORTED:
                print("Terminating early due to previous errors.")
                return 255
            print("Treating as warning and moving on.")
            continue
        if pending:
            cause = state.ERRORS[pending]
            print(f"Warning: MIG mode is in pending {verb} state for GPU {card.bus_id}:{cause}")
        else:
            print(f"{verb.capitalize()}d MIG Mode for GPU {card.bus_id}")
    print("All done.")
    return 0


def _reset(machine: Machine, cards: Cards, root: str | None) -> int:
    for _, card in cards:
        try:
            machine.reset(card, root)
        except Refused as refusal:
            print(f"The following GPUs could not be reset:\n  GPU {card.bus_id}: {refusal}")
            return 255
        print(f"GPU {card.bus_id} was successfully reset.")
    print("All done.")
    return 0


def _mig(machine: Machine, cards: Cards, arguments: argparse.Namespace) -> int:
    tables = arguments.lgip or arguments.lgipp
    if not any(card.profiles for _, card in cards):
        print("No MIG-supported devices found.")
        return state.NOT_FOUND
    cards = [(i, c) for i, c in cards if c.mig_enabled or (tables and machine.lists_profiles(c))]
    if not cards:
        print("No MIG-enabled devices found.")
        return 0
    listings: dict[str, Callable[[Cards], list[str]]] = {
        "lgip": smi_tables.profiles,
        "lgipp": smi_tables.placements,
        "lgi": smi_tables.instances,
        "lci": smi_tables.computes,
        "lcip": smi_tables.compute_profiles,
    }
    flag = next((flag for flag in listings if getattr(arguments, flag)), None)
    done = 0
    try:
        for line in listings[flag](cards) if flag else _change(machine, cards, arguments):
            print(line)
            done += 1
    except Refused as refusal:
        verb = "destroy" if arguments.dci or arguments.dgi else "create"
        print(f"Failed to {verb} instances: {refusal}")
        return refusal.code
    if not done:
        kind = "compute" if arguments.lci or arguments.dci else "GPU"
        print(f"No {kind} instances found: Not Found")
    return 0 if done else state.NOT_FOUND


def _change(machine: Machine, cards: Cards, arguments: argparse.Namespace) -> Iterator[str]:
    def chosen(ids: str | None, id_: int) -> bool:
        return ids is None or str(id_) in ids.split(",")

    for index, card in cards:
        for request in arguments.cgi.split(",") if arguments.cgi else ():
            name, _, start = request.removeprefix("MIG ").partition(":")
            profile = next((p for p in card.profiles if name in (p.name, str(p.id))), None)
            if profile is None or not (start or "0").isdecimal():
                raise Refused(state.INVALID)
            made = machine.create_instance(card, profile.id, int(start) if start else None)
            yield f"Successfully created GPU instance ID {made.id:2} on GPU {index:2}"
            if arguments.C:
                machine.create_compute(card, made, card.compute_profiles(made)[-1].id)
        for instance in [each for each in card.instances if chosen(arguments.gi, each.id)]:
            where = f"GPU {index:2} GPU instance ID {instance.id:2}"
            if arguments.cci is not None:
                default = str(card.compute_profiles(instance)[-1].id)
                for id_ in (arguments.cci or default).split(","):
                    compute = machine.create_compute(
                        card, instance, int(id_) if id_.isdecimal() else -1
                    )
                    yield f"Successfully created compute instance ID {compute.id:2} on {where}"
            if arguments.dci:
                for compute in [c for c in instance.computes if chosen(arguments.ci, c.id)]:
                    machine.destroy_compute(instance, compute.id)
                    yield f"Successfully destroyed compute instance ID {compute.id:2} from {where}"
            if arguments.dgi:
                machine.destroy_instance(card, instance)
                yield f"Successfully destroyed GPU instance ID {instance.id:2} from GPU {index:2}"


def _make_device_nodes(machine: Machine, dev: Path) -> None:
    """Creating an instance makes no node. Each run of nvidia-smi does, in the /dev that it sees."""
    folder = dev / "nvidia-caps"
    folder.mkdir(parents=True, exist_ok=True)
    for index, card in enumerate(machine.cards):
        for instance, compute in card.devices():
            first = 3 + 135 * index + 9 * instance.id  # As the driver's mig-minors numbers them.
            for minor in (first, first + 1 + compute.id):
                (folder / f"nvidia-cap{minor}").touch()


def main(file: MachineFile, argv: Sequence[str]) -> int:
    arguments = _parser().parse_args(argv)
    with file.call() as machine:
        if root := os.environ.get(ROOT_VARIABLE):
            _make_device_nodes(machine, file.path.parent / root.lstrip("/") / "dev")
        return _run(machine, arguments, root)


if __name__ == "__main__":
    sys.exit(main(MachineFile(Path(sys.argv[1])), sys.argv[2:]))
