"""`history`: what changed, and who asked."""

from typing import Annotated

import typer

from migwright.cli import cluster_names
from migwright.cli.common import ContextOption, KubeconfigOption, Output, OutputOption, group

app = group()


@app.command("history")
def command(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="[node/NAME|pod/NAME|LAYOUT]", autocompletion=cluster_names.nodes_and_layouts
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Only this far back, such as 90m, 24h or 7d."),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", help="The pod's namespace, or that of the pods to look for."
        ),
    ] = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """List past changes, newest first: who asked, what changed, who was evicted.

    For a pod, it lists the changes that evicted it or were made for it.

    \b
    Examples:
      kubectl mig history --since 24h
      kubectl mig history inference
      kubectl mig history pod/chat-2 -n ml
    """
    from migwright.cli import live
    from migwright.cli.views import history
    from migwright.kube.kubeconfig import Kubeconfig

    query = history.parse(
        subject, since, namespace, lambda: Kubeconfig(kubeconfig, context).namespace()
    )
    live.run(kubeconfig, context, lambda api: history.show(api, query, output))
