"""The work of `validate` and `plan`."""

import asyncio
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from migwright import documents
from migwright.api.miglayout import Policy
from migwright.cli import common, drawing
from migwright.cli.common import FAILED, WRONG_USE, Output, fail, failing_on
from migwright.documents import InputError, Json, some_of
from migwright.hardware import node_file
from migwright.hardware.catalogue import Catalogue, load_catalogue
from migwright.hardware.inventory import Placement
from migwright.hardware.node_file import GpuEntry, GpuNode, NodeFile
from migwright.hardware.strategy import Strategy
from migwright.layout import validation
from migwright.layout.files import NamedLayout, read_layouts
from migwright.layout.rules import Layout, Problem
from migwright.planning.planner import Plan, Terms, plan_layout


def validate(
    file: str, config: str | None, models: Sequence[str], strategy: Strategy, output: Output
) -> None:
    with failing_on(InputError):
        catalogue = load_catalogue()
    with failing_on(InputError, status=WRONG_USE):
        node = node_of(models, strategy, catalogue)
    results = {}
    for named in read(file, config):
        if models:
            checked = validation.validate(named.layout, node.gpus, strategy)
            unknown = validation.unknown_models(named.layout, catalogue, node.gpus)
            results[named.name] = (*unknown, *checked.errors), checked.warnings
        else:
            results[named.name] = (
                validation.validate_anywhere(named.layout, catalogue),
                named.layout.warnings,
            )
    valid = not any(errors for errors, _ in results.values())
    if output is Output.TEXT:
        for name, (errors, warnings) in results.items():
            _show_problems(common.shown_name(file), errors, warnings)
            if not errors:
                scope = f"on {', '.join(models)}" if models else "on at least one GPU model"
                print(common.printable(f"{name} is valid {scope}."))
    else:
        layouts = [{"name": name, **_findings(*found)} for name, found in results.items()]
        common.emit({"valid": valid, "layouts": layouts}, output)
    raise typer.Exit(0 if valid else FAILED)


def plan(
    file: str,
    config: str | None,
    node_path: str | None,
    output: Output,
    kubeconfig: Path | None,
    context: str | None,
) -> None:
    if file == node_path == "-":
        fail("only one of the files can be standard input", WRONG_USE)
    with failing_on(InputError):
        catalogue = load_catalogue()
    named = read_one(file, config)

    nodes: Sequence[GpuNode | tuple[str, Problem]]
    if node_path:
        with failing_on(InputError, file=node_path):
            described = documents.parse(NodeFile, documents.load_one(common.read_file(node_path)))
            nodes = [node_file.resolve(described, catalogue)]
    elif named.layout.errors:
        nodes = [GpuNode("", "mixed", ())]  # It is wrong on every node, so spare the cluster.
    else:
        from migwright.cli import live

        nodes = asyncio.run(live.selected_nodes(named, kubeconfig, context))
    plans = [_plan(named, node, catalogue) for node in nodes]

    if output is Output.TEXT:
        _show_plans(common.shown_name(file), plans)
    else:
        common.emit({"nodes": [_plan_json(*each) for each in plans]}, output)
    raise typer.Exit(FAILED if any(each.errors for _, each in plans) else 0)


def read(file: str, config: str | None) -> list[NamedLayout]:
    """A file that cannot be read becomes a layout with that error, and is reported like one."""
    try:
        layouts = read_layouts(common.read_file(file))
        if config is not None and config not in layouts:
            hint = documents.did_you_mean(config, layouts)
            raise InputError(f"has no layout {config}.{hint} It has {some_of(layouts, limit=12)}.")
    except InputError as error:
        return [NamedLayout(config or "", Layout.unreadable(error))]
    return list(layouts.values()) if config is None else [layouts[config]]


def read_one(file: str, config: str | None) -> NamedLayout:
    first, *others = found = read(file, config)
    if others:
        names = some_of((each.name for each in found), limit=12)
        fail(f"{common.shown_name(file)} holds {names}: choose one with --config", WRONG_USE)
    return first


def node_of(models: Sequence[str], strategy: Strategy, catalogue: Catalogue) -> GpuNode:
    entries: list[GpuEntry] = []
    for text in models:
        model, equals, count = text.partition("=")
        number = int(count) if count.isdecimal() and len(count) < 4 else int(not equals)
        if not 0 < number <= node_file.MAX_GPUS - len(entries):
            raise InputError(f"a node has 1 to {node_file.MAX_GPUS} GPUs", field=f"--gpu {text}")
        entries += [GpuEntry(model=model)] * number
    try:
        return node_file.resolve(NodeFile(strategy=strategy, gpus=tuple(entries)), catalogue)
    except InputError as error:
        raise InputError(error.message, field="--gpu") from None


def _plan(
    named: NamedLayout, node: GpuNode | tuple[str, Problem], catalogue: Catalogue
) -> tuple[GpuNode, Plan]:
    if not isinstance(node, GpuNode):
        return GpuNode(node[0], "mixed", ()), Plan(errors=(node[1],))
    policy = named.policy or Policy()
    planned = plan_layout(named.layout, node, Terms(drain=policy.disruption.evict == "Node"))
    unknown = validation.unknown_models(named.layout, catalogue, node.gpus)
    warnings = (*planned.warnings, *unknown, *_obstacles(planned, policy))
    return node, dataclasses.replace(planned, warnings=warnings)


def _obstacles(planned: Plan, policy: Policy) -> Iterator[Problem]:
    if planned.reboots and policy.disruption.reboot == "Never":
        message = "the MIG mode cannot switch without a reboot. Set it to IfNeeded."
        yield Problem(reason="RebootRequired", field="spec.disruption.reboot", message=message)
    for holder in planned.blockers:
        message = f"the change would wait for {holder.name}: {holder.blocker}."
        yield Problem(reason="EvictionBlocked", message=message)


def _show_plans(file: str, plans: Sequence[tuple[GpuNode, Plan]]) -> None:
    out = drawing.console()
    for node, planned in plans:
        drawing.show_plan(out, node, planned)
        where = f"{file} on {node.name}" if node.name and len(plans) > 1 else file
        _show_problems(where, planned.errors, planned.warnings)
        if planned.gpus:
            out.print()
    if any(each.changes for _, planned in plans for each in planned.gpus):
        out.print(drawing.LEGEND)
    if not plans:
        out.print("No GPU node would get this layout: check its nodeSelector and the node labels.")


def _show_problems(where: str, errors: Sequence[Problem], warnings: Sequence[Problem]) -> None:
    out = drawing.console()
    out.stderr = True
    for kind, problems in (("error", errors), ("warning", warnings)):
        for line in drawing.problem_lines(kind, where, problems):
            out.print(line, soft_wrap=True)


def _findings(errors: Sequence[Problem], warnings: Sequence[Problem]) -> Json:
    return {
        "valid": not errors,
        "errors": [dataclasses.asdict(each) for each in errors],
        "warnings": [dataclasses.asdict(each) for each in warnings],
    }


def _plan_json(node: GpuNode, planned: Plan) -> Json:
    def listed(placements: Sequence[Placement]) -> list[Json]:
        return [
            each.model_dump(mode="json", exclude={"compute"} if each.is_whole else None)
            for each in placements
        ]

    by_index = {each.gpu.index: each for each in planned.gpus}
    gpus = []
    for gpu in node.gpus:
        own = by_index.get(gpu.index)
        gpus.append(
            {
                "index": gpu.index,
                "model": gpu.model or gpu.name,
                "managed": own is not None,
                "migEnabled": own.target.mig_enabled if own else gpu.mig_enabled,
                "keep": listed(own.keep if own else gpu.placements),
                "destroy": listed(own.destroy if own else ()),
                "create": listed(own.create if own else ()),
            }
        )
    return {
        "name": node.name,
        **_findings(planned.errors, planned.warnings),
        "disruption": planned.level.value,
        "reboot": planned.reboots,
        "evict": [victim.name for victim in planned.victims],
        "gpus": gpus,
    }
