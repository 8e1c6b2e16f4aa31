"""A layout from any format as a MigLayout that plans the same."""

import re

from migwright.api import labels
from migwright.api.miglayout import MigLayoutSpec
from migwright.documents import schema
from migwright.documents.errors import InputError
from migwright.documents.models import Json
from migwright.hardware.names import MAX_GPUS, MOST_SLICES, parse_profile
from migwright.layout.rules import Layout, Rule


def object_name(config: str) -> str:
    """A label value may have capitals and underscores, but an object's name may not."""
    parts = (re.sub("[^a-z0-9]+", "-", part).strip("-") for part in config.lower().split("."))
    return ".".join(filter(None, parts)) or "layout"


def to_mig_layout(name: str, layout: Layout) -> Json:
    """It has no selector, so the node label chooses it, as it chose the config."""
    if layout.errors:
        raise InputError(layout.errors[0].message, field=layout.errors[0].field)
    spec = {"gpus": [entry for rule in layout.rules if (entry := _entry(rule))]}
    schema.parse(MigLayoutSpec, spec, at=f"{name} as a MigLayout: spec")
    metadata = {"name": object_name(name)}
    return {
        "apiVersion": labels.API_VERSION,
        "kind": "MigLayout",
        "metadata": metadata,
        "spec": spec,
    }


def _entry(rule: Rule) -> Json | None:
    entry: Json = {"models": list(rule.models)} if rule.models else {}
    if rule.devices is not None:
        entry["devices"] = [index for index in range(MAX_GPUS) if index in rule.devices]
        if not entry["devices"]:
            return None  # It names no GPU.
    instances = rule.counts
    if sum(parse_profile(name).compute * count for name, count in instances.items()) > MOST_SLICES:
        raise InputError(f"no GPU has more than {MOST_SLICES} slices", field=rule.fields.instances)
    return entry | ({"instances": instances} if instances else {"migEnabled": rule.mig_enabled})
