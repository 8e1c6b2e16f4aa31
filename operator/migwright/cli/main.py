"""The `migwright` command, which is also `kubectl mig`."""

import atexit
import gc
import sys
from pathlib import Path

import typer

from migwright import __version__
from migwright.cli import cluster, layouts, migration, node, processes, profiles, sandbox, seeing
from migwright.cli.common import group

app = group("Change NVIDIA MIG layouts while the other pods keep running.")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"migwright {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


for commands in (seeing.app, layouts.app, node.app, cluster.app, migration.app):
    app.add_typer(commands)
app.add_typer(profiles.app, name="profiles")
app.add_typer(sandbox.demo_app)
app.add_typer(sandbox.app, name="sandbox")
app.add_typer(processes.app)


def main() -> None:
    # At the default of 700, collecting takes longer than parsing when a large cluster is listed.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Spares a last collection, which is a tenth of a command's time.
    # Scripts and host units that call nvidia-mig-parted work through a link of that name.
    as_parted = Path(sys.argv[0]).name == "nvidia-mig-parted"
    app(["parted"] * as_parted + sys.argv[1:])
