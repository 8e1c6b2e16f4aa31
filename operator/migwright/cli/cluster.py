"""Commands that steer a rollout."""

from pathlib import Path
from typing import Annotated

import typer

from migwright.cli import completion
from migwright.cli.common import (
    WRONG_USE,
    ContextOption,
    KubeconfigOption,
    Output,
    OutputOption,
    emit,
    fail,
    group,
)

app = group()

_TARGET = typer.Argument(
    metavar="NODE|LAYOUT",
    help="Write node/NAME or layout/NAME if a name could be either.",
    autocompletion=completion.nodes_and_layouts,
)
Target = Annotated[str | None, _TARGET]
All = Annotated[bool, typer.Option("--all", help="Every layout and every node.")]


@app.command()
def retry(
    target: Annotated[str, _TARGET],
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Let a stalled node, or all nodes of a layout, try again.

    \b
    Example:
      kubectl mig retry gpu-1
    """
    from migwright.cli import live, steering

    names = live.run(kubeconfig, context, lambda api: steering.retry(api, target))
    _report(names, "will try again", output)


@app.command()
def pause(
    target: Target = None,
    everything: All = False,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Start no more changes. Those under way finish.

    It sets an annotation, which GitOps does not undo.

    \b
    Example:
      kubectl mig pause --all
    """
    _set_pause(target, everything, output, kubeconfig, context, paused=True)


@app.command()
def resume(
    target: Target = None,
    everything: All = False,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Undo `pause` or `release`.

    \b
    Example:
      kubectl mig resume inference
    """
    _set_pause(target, everything, output, kubeconfig, context, paused=False)


@app.command()
def release(
    node: Annotated[str, typer.Argument(autocompletion=completion.nodes)],
    force: Annotated[
        bool, typer.Option("--force", help="Even if its agent may be at work.")
    ] = False,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Take migwright's cordon and other marks off a node, and pause it.

    It needs no controller. The GPUs stay as they are.

    \b
    Example:
      kubectl mig release gpu-1
    """
    from migwright.cli import live, steering

    name = node.removeprefix("node/")
    live.run(kubeconfig, context, lambda api: steering.release(api, name, force=force))
    _report([f"node/{name}"], f"is released and paused. To undo: kubectl mig resume {name}", output)


@app.command(hidden=True)
def uninstall(deployment: str) -> None:
    """Stop the controller and release every node. The chart runs this before it is deleted."""
    from migwright.cli import live, steering

    live.run(None, None, lambda api: steering.uninstall(api, deployment))


def _set_pause(
    target: str | None,
    everything: bool,
    output: Output,
    kubeconfig: Path | None,
    context: str | None,
    *,
    paused: bool,
) -> None:
    if bool(target) == everything:
        fail("name a node or a layout, or give --all", WRONG_USE)
    from migwright.cli import live, steering

    names = live.run(kubeconfig, context, lambda api: steering.set_pause(api, target, paused))
    _report(names, "paused" if paused else "resumed", output)


def _report(names: list[str], what: str, output: Output) -> None:
    if output is Output.TEXT:
        print(*(f"{name} {what}\n" for name in names), sep="", end="")
    else:
        emit({"objects": names}, output)
