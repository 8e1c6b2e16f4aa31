"""Commands that steer a rollout."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from migwright.cli.common import WRONG_USE, ContextOption, KubeconfigOption, fail, group

if TYPE_CHECKING:
    from migwright.kube.client import Api

T = TypeVar("T")

app = group()

_TARGET_HELP = "Write node/NAME or layout/NAME if a name could be either."
Target = Annotated[str | None, typer.Argument(metavar="NODE|LAYOUT", help=_TARGET_HELP)]
All = Annotated[bool, typer.Option("--all", help="Every layout and every node.")]


def with_cluster(
    kubeconfig: Path | None, context: str | None, work: Callable[["Api"], Coroutine[Any, Any, T]]
) -> T:
    import asyncio

    from migwright.cli import live

    async def run() -> T:
        async with live.connected(kubeconfig, context) as api:
            return await work(api)

    return asyncio.run(run())


@app.command()
def retry(
    target: Annotated[str, typer.Argument(metavar="NODE|LAYOUT", help=_TARGET_HELP)],
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Let a stalled node, or all nodes of a layout, try again.

    \b
    Example:
      kubectl mig retry gpu-1
    """
    from migwright.cli import steering

    for name in with_cluster(kubeconfig, context, lambda api: steering.retry(api, target)):
        print(f"{name} will try again")


@app.command()
def pause(
    target: Target = None,
    everything: All = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Start no more changes. Those under way finish.

    It sets an annotation, which GitOps does not undo.

    \b
    Example:
      kubectl mig pause --all
    """
    _set_pause(target, everything, kubeconfig, context, paused=True)


@app.command()
def resume(
    target: Target = None,
    everything: All = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Undo `pause` or `release`.

    \b
    Example:
      kubectl mig resume inference
    """
    _set_pause(target, everything, kubeconfig, context, paused=False)


@app.command()
def release(
    node: str,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its agent may be at work.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Take migwright's cordon and other marks off a node, and pause it.

    It needs no controller. The GPUs stay as they are.

    \b
    Example:
      kubectl mig release gpu-1
    """
    from migwright.cli import steering

    name = node.removeprefix("node/")
    with_cluster(kubeconfig, context, lambda api: steering.release(api, name, force=force))
    print(f"node/{name} is released and paused. To undo that: kubectl mig resume {name}")


@app.command(hidden=True)
def uninstall(deployment: str) -> None:
    """Stop the controller and release every node. The chart runs this before it is deleted."""
    from migwright.cli import steering

    with_cluster(None, None, lambda api: steering.uninstall(api, deployment))


def _set_pause(
    target: str | None,
    everything: bool,
    kubeconfig: Path | None,
    context: str | None,
    *,
    paused: bool,
) -> None:
    if bool(target) == everything:
        fail("name a node or a layout, or give --all", WRONG_USE)
    from migwright.cli import steering

    names = with_cluster(kubeconfig, context, lambda api: steering.set_pause(api, target, paused))
    for name in names:
        print(f"{name} {'paused' if paused else 'resumed'}")
