"""The two long-running processes that the chart starts."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from migwright.cli.common import WRONG_USE, failing_on, group

app = group()


class Level(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


LevelOption = Annotated[Level, typer.Option(case_sensitive=False)]


@app.command()
def controller(
    settings: Annotated[
        str, typer.Option(envvar="MIGWRIGHT_SETTINGS", help="JSON, which the chart writes.")
    ] = "{}",
    log_level: LevelOption = Level.INFO,
) -> None:
    """Run the controller. The chart does this."""
    import asyncio

    from migwright import documents, logs
    from migwright.api.settings import Settings
    from migwright.controller import main
    from migwright.kube.client import ApiError

    with failing_on(documents.InputError, status=WRONG_USE, file="settings"):
        parsed = documents.parse(Settings, documents.load_one(settings))
    logs.configure(log_level)
    with failing_on(ApiError):
        asyncio.run(main.run(parsed))


@app.command()
def agent(
    node: Annotated[str, typer.Option(envvar="NODE_NAME", help="This node's name.")],
    kubelet_socket: Annotated[Path, typer.Option(envvar="MIGWRIGHT_KUBELET_SOCKET")] = Path(
        "/var/lib/kubelet/pod-resources/kubelet.sock"
    ),
    reboot_command: Annotated[
        str, typer.Option(envvar="MIGWRIGHT_REBOOT_COMMAND", help="A JSON list.")
    ] = '["systemctl", "reboot"]',
    log_level: LevelOption = Level.INFO,
) -> None:
    """Run a node's agent. The chart does this."""
    import asyncio

    import pydantic

    from migwright import documents, logs
    from migwright.agent import main
    from migwright.kube.client import ApiError

    with failing_on(documents.InputError, status=WRONG_USE, file="--reboot-command"):
        words = pydantic.RootModel[Annotated[list[str], pydantic.Field(min_length=1)]]
        command = documents.parse(words, documents.load_one(reboot_command)).root
    logs.configure(log_level)
    with failing_on(ApiError, documents.InputError):
        asyncio.run(main.run(node, kubelet_socket, command))
