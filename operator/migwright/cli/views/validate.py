"""`validate`: the errors and warnings of each layout in a file."""

from collections.abc import Sequence

import typer

from migwright.cli import common, inputs
from migwright.cli.common import FAILED, WRONG_USE, Output, failing_on
from migwright.documents.errors import InputError
from migwright.hardware.strategy import Strategy
from migwright.layout import offline
from migwright.layout.rules import Layout, findings

MAX_MISTAKES = 200  # Explaining an error takes far longer than finding it.


def show(
    file: str, config: str | None, models: Sequence[str], strategy: Strategy, output: Output
) -> None:
    catalogue = inputs.catalogue()
    with failing_on(InputError, status=WRONG_USE):
        node = inputs.node_of(models, strategy, catalogue)
    results: dict[str, offline.Findings] = {}
    layouts, mistakes = inputs.read(file, config), 0
    for named in layouts:
        if mistakes >= MAX_MISTAKES:
            left = len(layouts) - len(results)
            message = f"stopped after {mistakes} errors, with {left} layouts still to check"
            results[named.name] = offline.Findings(Layout.unreadable(InputError(message)).errors)
            break
        results[named.name] = found = (
            offline.validate_on_models(named.layout, node.gpus, strategy, catalogue)
            if models
            else offline.validate_anywhere(named.layout, catalogue)
        )
        mistakes += len({error.field for error in found.errors})
    valid = not any(errors for errors, _ in results.values())
    if output is Output.TEXT:
        for name, (errors, warnings) in results.items():
            if errors or warnings:
                from migwright.cli import render  # Importing rich takes a tenth of the time.

                render.show_problems(common.shown_name(file), errors, warnings)
            if not errors:
                scope = f"on {', '.join(models)}" if models else "on at least one GPU model"
                unsure = any(each.reason == "NotChecked" for each in warnings)
                verdict = (
                    "has no error that can be found offline" if unsure else f"is valid {scope}"
                )
                print(common.printable(f"{name} {verdict}."))
    else:
        listed = [{"name": name, **findings(*found)} for name, found in results.items()]
        common.emit({"valid": valid, "layouts": listed}, output)
    raise typer.Exit(0 if valid else FAILED)
