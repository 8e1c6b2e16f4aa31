"""`uninstall`: the chart's hook before deletion."""

from migwright.cli.common import ContextOption, KubeconfigOption, group

app = group()


@app.command("uninstall", hidden=True)
def command(
    deployment: str, kubeconfig: KubeconfigOption = None, context: ContextOption = None
) -> None:
    """Stop the controller and release every node. The chart runs this before it is deleted."""
    from migwright.cli import live
    from migwright.cli.actions.uninstall import uninstall

    live.run(kubeconfig, context, lambda api: uninstall(api, deployment))
