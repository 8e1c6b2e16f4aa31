"""`release`: take our marks off a node."""

from typing import Annotated

import typer

from migwright.cli import cluster_names, subjects
from migwright.cli.common import (
    ContextOption,
    KubeconfigOption,
    Output,
    OutputOption,
    failing_on,
    group,
    report_objects,
)

app = group()


@app.command("release")
def command(
    node: Annotated[str, typer.Argument(autocompletion=cluster_names.nodes)],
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
    from migwright.cli import live
    from migwright.cli.actions.release import AgentAtWork, release

    name = subjects.name_of(subjects.NODE, node)
    with failing_on(AgentAtWork):
        live.run(kubeconfig, context, lambda api: release(api, name, force=force))
    report_objects(
        [f"node/{name}"], f"is released and paused. To undo: kubectl mig resume {name}", output
    )
