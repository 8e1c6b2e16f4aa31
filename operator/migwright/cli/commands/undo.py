"""`undo`: go back to an earlier revision of a layout."""

from typing import Annotated

import typer

from migwright.cli import cluster_names, subjects
from migwright.cli.common import ContextOption, KubeconfigOption, Output, OutputOption, group

app = group()


@app.command("undo")
def command(
    layout: Annotated[str, typer.Argument(autocompletion=cluster_names.layouts)],
    to_revision: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="The default is the last that differs from now."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show the plan for an earlier revision of a MigLayout, and go back to it.

    `kubectl mig history LAYOUT` lists the revisions.

    \b
    Examples:
      kubectl mig undo inference --dry-run
      kubectl mig undo inference --to-revision 3
    """
    from migwright.cli import live
    from migwright.cli.actions.undo import undo

    name = subjects.name_of(subjects.LAYOUT, layout)
    live.run(kubeconfig, context, lambda api: undo(api, name, to_revision, output, dry_run=dry_run))
