"""The layouts and the GPU models that a user names on the command line."""

import os
import re
from collections.abc import Sequence

from migwright.cli import common
from migwright.cli.common import WRONG_USE, fail, failing_on
from migwright.documents.errors import InputError
from migwright.hardware import node_file
from migwright.hardware.catalogue import Catalogue, load_catalogue
from migwright.hardware.names import MAX_GPUS
from migwright.hardware.node_file import GpuEntry, GpuNode, NodeFile
from migwright.hardware.strategy import Strategy
from migwright.layout.files import NamedLayout, read_layouts
from migwright.layout.rules import Layout
from migwright.text import did_you_mean, some_of


def catalogue() -> Catalogue:
    """The GPU models, with the user's own from $MIGWRIGHT_PROFILES."""
    with failing_on(InputError):
        return load_catalogue()


def check_own_profiles() -> None:
    """Report a broken file now, in a command that loads the catalogue only if a rule needs it."""
    if os.environ.get("MIGWRIGHT_PROFILES"):
        catalogue()


def read(file: str, config: str | None) -> list[NamedLayout]:
    """A file that cannot be read becomes a layout with that error, and is reported like one."""
    try:
        layouts = read_layouts(common.read_file(file))
        if config is not None and config not in layouts:
            hint = did_you_mean(config, layouts)
            raise InputError(f"has no layout {config}.{hint} It has {some_of(layouts, limit=12)}.")
    except InputError as error:
        return [NamedLayout(config or "", Layout.unreadable(error))]
    return list(layouts.values()) if config is None else [layouts[config]]


def read_one(file: str, config: str | None) -> NamedLayout:
    first, *others = found = read(file, config)
    if others:
        names = some_of((each.name for each in found), limit=12)
        fail(f"{common.shown_name(file)} holds {names}: choose one with --config", WRONG_USE)
    return first


def node_of(models: Sequence[str], strategy: Strategy, catalogue: Catalogue) -> GpuNode:
    """The node that the options `--gpu MODEL[=COUNT]` describe."""
    entries: list[GpuEntry] = []
    for text in models:
        model, equals, count = text.partition("=")
        count = count if equals else "1"
        if not (re.fullmatch(r"\d{1,3}", count) and 0 < int(count) <= MAX_GPUS - len(entries)):
            raise InputError(f"a node has 1 to {MAX_GPUS} GPUs", field=f"--gpu {text}")
        entries += [GpuEntry(model=model)] * int(count)
    try:
        return node_file.resolve(NodeFile(strategy=strategy, gpus=tuple(entries)), catalogue)
    except InputError as error:
        raise InputError(error.message, field="--gpu") from None
