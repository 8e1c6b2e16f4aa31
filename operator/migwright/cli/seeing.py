"""Commands that look at a cluster and change nothing."""

from typing import Annotated

import typer

from migwright.cli import completion
from migwright.cli.common import ContextOption, KubeconfigOption, Output, OutputOption, group

app = group()
SelectorOption = Annotated[
    str, typer.Option("--selector", "-l", metavar="SELECTOR", help="Only nodes with these labels.")
]


@app.command("map")
def show_map(
    node: Annotated[str | None, typer.Argument(autocompletion=completion.nodes)] = None,
    selector: SelectorOption = "",
    everything: Annotated[
        bool, typer.Option("--all", help="Draw every node, even of a large fleet.")
    ] = False,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show which pod has which slice, and what is free.

    \b
    Examples:
      kubectl mig map gpu-1
      kubectl mig map -l pool=inference
    """
    from migwright.cli import live
    from migwright.cli.views import slices

    live.run(kubeconfig, context, lambda api: slices.show(api, node, selector, everything, output))


@app.command()
def status(
    layout: Annotated[str | None, typer.Argument(autocompletion=completion.layouts)] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow it, and exit with 0 if Ready or 1 if not.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="When to stop watching.")
    ] = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the progress of a rollout, node by node.

    \b
    Example:
      kubectl apply -f layout.yaml && kubectl mig status inference --watch
    """
    from migwright.cli import live
    from migwright.cli.views import rollout

    live.run(kubeconfig, context, lambda api: rollout.show(api, layout, watch, timeout, output))


@app.command()
def why(
    subject: Annotated[
        str, typer.Argument(metavar="node/NAME|pod/NAME", autocompletion=completion.subjects)
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The pod's namespace.")
    ] = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Say what a node or a pod waits for, or why it failed.

    \b
    Examples:
      kubectl mig why node/gpu-1
      kubectl mig why pod/train-0 -n ml
    """
    from migwright.cli import live
    from migwright.cli.views import reasons
    from migwright.kube.client import current_namespace

    def where() -> str:
        return namespace or current_namespace(kubeconfig, context)

    live.run(kubeconfig, context, lambda api: reasons.show(api, subject, where(), output))


@app.command()
def doctor(
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Check the installation, and give a fix for each finding.

    \b
    Example:
      kubectl mig doctor
    """
    from migwright.cli import live
    from migwright.cli.views import checkup

    live.run(kubeconfig, context, lambda api: checkup.show(api, output))


@app.command()
def suggest(
    selector: SelectorOption = "",
    name: Annotated[str, typer.Option(help="The MigLayout's name.")] = "suggested",
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Print the fixed MigLayout that would serve most pods.

    \b
    Example:
      kubectl mig suggest -l pool=inference | kubectl mig plan -
    """
    from migwright.cli import live
    from migwright.cli.views import suggestion

    live.run(kubeconfig, context, lambda api: suggestion.show(api, selector, name, output))
