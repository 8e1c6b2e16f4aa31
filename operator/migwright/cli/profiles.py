"""`profiles`: the catalogue of GPU models."""

from typing import TYPE_CHECKING, Annotated

import typer

from migwright.cli.common import (
    WRONG_USE,
    Output,
    OutputOption,
    emit,
    failing_on,
    group,
    printable,
    read_file,
)

if TYPE_CHECKING:
    from rich.table import Table

    from migwright.hardware import profiles

app = group("The catalogue of GPU models and their MIG profiles.")


@app.command("list")
def list_models(output: OutputOption = Output.TEXT) -> None:
    """List the models, with how well each is known."""
    from rich.table import Table

    from migwright.cli import drawing
    from migwright.documents import InputError
    from migwright.hardware.catalogue import load_catalogue
    from migwright.hardware.profiles import whole_gpu

    with failing_on(InputError):
        models = load_catalogue().models
    if output is not Output.TEXT:
        return emit({"models": [model.to_json() for model in models]}, output)
    table = Table(
        "MODEL", "SMALLEST", "LARGEST", "EVIDENCE", "PCI DEVICE", box=None, pad_edge=False
    )
    for model in models:
        smallest = min(model.profiles, key=lambda each: (each.size, each.suffix))
        devices = " ".join(each[2:6] for each in model.pci_ids)
        whole = whole_gpu(model.profiles)
        table.add_row(printable(model.key), smallest.name, whole.name, model.evidence, devices)
    return drawing.console().print(table)


@app.command()
def show(
    model: Annotated[str, typer.Argument(help="A key, product name or PCI id.")],
    output: OutputOption = Output.TEXT,
) -> None:
    """Show a model's profiles and where they can be placed.

    \b
    Example:
      migwright profiles show H200
    """
    from migwright.cli import drawing
    from migwright.documents import InputError
    from migwright.hardware.catalogue import EVIDENCE, load_catalogue

    with failing_on(InputError):
        catalogue = load_catalogue()
    with failing_on(InputError, status=WRONG_USE):
        found = catalogue.find(model)
    if output is not Output.TEXT:
        return emit(found.to_json(), output)
    out = drawing.console()
    out.print(printable(found.key), style="bold")
    out.print(printable(", ".join((*found.product_names, *found.pci_ids))))
    borrowed = f" From a sibling model: {', '.join(found.inferred)}." if found.inferred else ""
    out.print(printable(f"Evidence: {found.evidence} ({EVIDENCE[found.evidence]}).{borrowed}\n"))
    return out.print(table_of(found.profiles))


@app.command("import")
def import_transcript(
    transcript: Annotated[str, typer.Argument(help="Saved output; - is standard input.")],
    name: Annotated[str, typer.Option(help="The new model's key.")],
) -> None:
    """Print a catalogue file made from nvidia-smi's output.

    \b
    Example:
      (nvidia-smi -L; nvidia-smi mig -lgip; nvidia-smi mig -lgipp) |
        migwright profiles import - --name X100 > "$MIGWRIGHT_PROFILES/X100.yaml"
    """
    from migwright.documents import InputError
    from migwright.hardware.listings import model_from_transcript

    with failing_on(InputError, file=transcript):
        model = model_from_transcript(read_file(transcript).decode(errors="replace"), name)
    emit(model.model_dump(mode="json", by_alias=True, exclude_defaults=True), Output.YAML)


def table_of(rows: "profiles.Table") -> "Table":
    from rich.table import Table

    headings = ("PROFILE", "ID", "MAX", "GIB", "SMS", "SIZE", "STARTS", "DEC/ENC/JPEG/OFA")
    table = Table(*headings, box=None, pad_edge=False)
    for each in rows:
        e = each.engines
        cells = (
            *(each.name, each.id, each.max_instances, each.memory_gib, each.sms, each.size),
            ",".join(map(str, each.starts)),
            e and f"{e.dec}/{e.enc}/{e.jpeg}/{e.ofa}",
        )
        table.add_row(*("?" if cell is None else str(cell) for cell in cells))
    return table
