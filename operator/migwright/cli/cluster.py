"""Commands for a cluster on which migwright runs."""

from typing import Annotated

import typer

from migwright.cli.common import ContextOption, KubeconfigOption, group

app = group()


@app.command()
def retry(
    target: Annotated[str, typer.Argument(metavar="NODE|LAYOUT")],
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Let a stalled node, or all nodes of a layout, try again.

    \b
    Example:
      kubectl mig retry gpu-1
    """
    import asyncio

    from migwright.cli import live

    for name in asyncio.run(live.retry(target, kubeconfig, context)):
        print(f"mignode/{name} will try again")
