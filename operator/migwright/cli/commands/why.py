"""`why`: what a node or a pod waits for."""

from typing import Annotated

import typer

from migwright.cli import cluster_names
from migwright.cli.common import ContextOption, KubeconfigOption, Output, OutputOption, group

app = group()


@app.command("why")
def command(
    subject: Annotated[
        str, typer.Argument(metavar="node/NAME|pod/NAME", autocompletion=cluster_names.subjects)
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The pod's namespace.")
    ] = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Say what a node or a pod waits for, or why it failed.

    For a pod, the role `view` in its namespace is enough.

    \b
    Examples:
      kubectl mig why node/gpu-1
      kubectl mig why pod/train-0 -n ml
    """
    from migwright.cli import live
    from migwright.cli.views.why import show
    from migwright.kube.kubeconfig import Kubeconfig

    def pod_namespace() -> str:
        return namespace or Kubeconfig(kubeconfig, context).namespace()

    live.run(kubeconfig, context, lambda api: show(api, subject, pod_namespace(), output))
