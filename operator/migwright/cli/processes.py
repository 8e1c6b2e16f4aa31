"""What the two long-running commands, `controller` and `agent`, share."""

import enum
import gc
from typing import Annotated

import typer

_GC_THRESHOLD = 50_000  # Lower than a command's, since these run for months under a memory limit.


class Level(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


ListenOption = Annotated[
    str, typer.Option(envvar="MIGWRIGHT_LISTEN", metavar="[HOST]:PORT", help="For probes.")
]
LevelOption = Annotated[Level, typer.Option(case_sensitive=False)]


def prepare(log_level: Level) -> None:
    from migwright import logs

    gc.set_threshold(_GC_THRESHOLD)
    logs.configure(log_level)
