"""GPUs as bars of slices, and plans as before and after."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from migwright.api.mignode import Level
from migwright.cli.common import printable
from migwright.documents import some_of
from migwright.hardware.inventory import Gpu, GpuState, Placement
from migwright.hardware.names import parse_profile
from migwright.hardware.node_file import GpuNode
from migwright.hardware.profiles import whole_gpu
from migwright.hardware.usage import Usage
from migwright.layout.rules import Problem
from migwright.planning.planner import GpuPlan, Plan

BAR_WIDTH = 72
KEPT, DESTROYED, CREATED = "white on blue", "white on red", "black on green"
LEGEND = Text.assemble(
    ("[kept]", KEPT), " ", ("[-destroyed]", DESTROYED), " ", ("[+created]", CREATED), " *in use"
)

_SIGNS = {KEPT: "", DESTROYED: "-", CREATED: "+"}
_LEVELS = {
    Level.NONE: "nothing to change",
    Level.INSTANCES: "instances change",
    Level.GPU: "the MIG mode changes",
    Level.NODE: "the node is drained",
}


def console(*, record: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, record=record)


def bar(gpu: Gpu, state: GpuState, styles: Mapping[Placement, str], usage: Usage) -> Text:
    """Draw a GPU along its placement axis. Instances with no style are drawn as kept."""
    if not state.mig_enabled:
        busy = "*" if usage.on(gpu, None) and not gpu.mig_enabled else ""
        label = f"{'MIG off' if gpu.mig_capable else 'no MIG'}{busy}"
        return Text(f"[{label:^{BAR_WIDTH - 2}}]", "black on white")
    axis = whole_gpu(gpu.profiles).size if gpu.profiles else 1
    drawn = Text()
    for placed in state.placements:
        left = placed.start * BAR_WIDTH // axis
        width = (placed.start + gpu.profile(placed.profile).size) * BAR_WIDTH // axis - left
        style = styles.get(placed, KEPT)
        busy = "*" if style != CREATED and usage.on(gpu, placed.start) else ""
        labels = [f"{_SIGNS[style]}{name}{busy}" for name in _names(placed)]
        # Two to spare, so that a profile is labelled alike with and without its marks.
        room = width - 2 - (2 - len(_SIGNS[style]) - len(busy))
        label = next((each for each in labels if len(each) <= room), labels[-1][: width - 2])
        drawn.append("·" * (left - len(drawn)), "dim")
        drawn.append(f"[{label:^{width - 2}}]", style)
    drawn.append("·" * (BAR_WIDTH - len(drawn)), "dim")
    return drawn


def show_gpus(out: Console, gpus: Iterable[Gpu], usage: Usage) -> None:
    for gpu in gpus:
        pending = " (the other mode is pending)" if gpu.mig_pending != gpu.mig_enabled else ""
        out.print(f"{printable(gpu)}{pending}")
        out.print(Text("  ") + bar(gpu, gpu.state, {}, usage), soft_wrap=True)


def show_plan(out: Console, node: GpuNode, plan: Plan) -> None:
    if plan.errors:
        return
    summary = _LEVELS[plan.level] + (" and rebooted" if plan.reboots else "")
    out.print(Text.assemble((printable(node.name), "bold"), f": {summary}"))
    for heading, rows in _grouped(plan.gpus, node.usage):
        out.print(heading)
        for row in rows:
            out.print(row, soft_wrap=True)
    if plan.level is not Level.NONE:
        staying = {each for each in node.usage.everyone() - plan.disturbed if each.is_pod}
        holding = staying & frozenset().union(*node.usage.holders.values())
        evicted = ", ".join(victim.name for victim in plan.victims) or "nobody"
        kept = some_of((each.name for each in holding), limit=8)
        out.print(Text(f"Evicts {printable(evicted)}.", "yellow" if plan.victims else "green"))
        if kept:
            out.print(Text(f"Keeps {printable(kept)}.", "green"))


def problem_lines(kind: str, where: str, problems: Sequence[Problem]) -> Iterator[Text]:
    """Say once what is the same on several GPUs."""
    alike: dict[tuple[str, str], list[Problem]] = {}
    for each in problems:
        alike.setdefault((each.field, each.message.replace(f"GPU {each.gpu} ", "")), []).append(
            each
        )
    for first, *others in alike.values():
        also = f" So too GPU {', '.join(str(each.gpu) for each in others)}." if others else ""
        style = "bold red" if kind == "error" else "yellow"
        yield Text.assemble((f"{kind}: ", style), printable(f"{where}: {first}{also}"))


def _grouped(plans: Sequence[GpuPlan], usage: Usage) -> Iterator[tuple[str, list[Text]]]:
    groups: dict[tuple[str, ...], tuple[list[int], list[Text]]] = {}
    for plan in plans:
        gpu = plan.gpu
        styles = dict.fromkeys(plan.destroy, DESTROYED) | dict.fromkeys(plan.create, CREATED)
        states = (
            {"before": gpu.state, "after": plan.target} if plan.changes else {"as is": gpu.state}
        )
        rows = [Text(f" {when:7}") + bar(gpu, s, styles, usage) for when, s in states.items()]
        key = (gpu.name, *(row.plain for row in rows))
        groups.setdefault(key, ([], rows))[0].append(gpu.index)
    for (name, *_), (indices, rows) in groups.items():
        yield (
            f"GPU {', '.join(map(str, indices))} ({printable(name.removeprefix('NVIDIA '))})",
            rows,
        )


def _names(placed: Placement) -> list[str]:
    """The ways to label an instance, longest first."""
    name = parse_profile(placed.profile)
    short = f"{name.slices}g{name.suffix}"
    if placed.is_whole:
        return [placed.profile, short]
    parts = "+".join(f"{size}c" for size in placed.compute) or "0c"
    return [f"{placed.profile} ({parts})", f"{short} ({parts})", short]
