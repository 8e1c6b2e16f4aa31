"""`plan`: what a layout would change."""

import enum
from typing import Annotated

import typer

from migwright.cli.common import ContextOption, KubeconfigOption, Output, OutputOption, group
from migwright.cli.options import ConfigOption, FileArgument

app = group()


class Gate(enum.StrEnum):
    EVICT = "evict"
    REBOOT = "reboot"


@app.command("plan")
def command(
    file: FileArgument,
    config: ConfigOption = None,
    node_file: Annotated[
        str | None,
        typer.Option(
            "--node-file",
            "--cluster-file",
            metavar="FILE",
            help="Plan for the node or the nodes in this file, and not for the live cluster.",
        ),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Plan what the schedule gives at this time, such as 22:00 or 2027-01-04T21:00Z.",
        ),
    ] = None,
    ignore_node_labels: Annotated[
        bool,
        typer.Option(
            "--ignore-node-labels", help="Plan as if no node had the label nvidia.com/mig.config."
        ),
    ] = False,
    fail_on: Annotated[
        list[Gate] | None,
        typer.Option(case_sensitive=False, help="Exit with 1 if the plan does this. Repeatable."),
    ] = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show what a layout would change and whom it would evict.

    \b
    Examples:
      kubectl mig plan layout.yaml --fail-on evict
      kubectl mig plan day-and-night.yaml --at 22:00
      migwright plan config.yaml --config all-balanced --node-file gpu-1.yaml
      migwright plan pool.yaml --cluster-file cluster.yaml
    """
    from migwright.cli.views.plan import show

    show(
        file,
        config,
        node_file,
        fail_on or [],
        output,
        kubeconfig,
        context,
        at=at,
        ignore_node_labels=ignore_node_labels,
    )
