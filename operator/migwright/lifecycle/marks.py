"""What we put on a Node during a change, and how exactly that is taken off again.

The marks follow from the stored change alone, so no crash can leave one behind: with no change,
the next pass removes them. What to undo is written in the same patch as the marks themselves.
"""

import json

import pydantic

from migwright.api import labels
from migwright.api.mignode import Change, Stage
from migwright.documents import Frozen, Json
from migwright.lifecycle.observed import Node

_PAUSED_STAGES = (Stage.PAUSING, Stage.APPLYING, Stage.REBOOTING, Stage.ROLLING_BACK)


class _Undo(Frozen):
    uncordon: bool = False
    resume: tuple[str, ...] = ()


def marks_patch(node: Node, change: Change | None) -> Json:
    """Return the merge patch that gives the node the marks of this change, or none."""
    undo = _undo_record(node)
    pause = change is not None and change.stage in _PAUSED_STAGES
    spec: Json = {}

    if change and not node.cordoned:
        spec["unschedulable"], undo = True, undo.but(uncordon=True)
    elif not change and node.cordoned and undo.uncordon:
        spec["unschedulable"] = None

    others = [taint for taint in node.taints if taint["key"] != labels.RECONFIGURING_TAINT]
    ours = [{"key": labels.RECONFIGURING_TAINT, "effect": "NoSchedule"}]
    tainted = bool(pause and change and change.taint)
    if tainted != (len(others) < len(node.taints)):
        spec["taints"] = others + ours * tainted

    if pause:
        running = [key for key in labels.DEPLOY_CLIENTS if node.labels.get(key) == "true"]
        relabel = dict.fromkeys(running, labels.PAUSED)
        undo = undo.but(resume=tuple(sorted({*undo.resume, *running})))
    else:
        paused = [key for key in undo.resume if labels.PAUSED in node.labels.get(key, "")]
        relabel = {key: _resumed(node.labels[key]) for key in paused}
        undo = undo.but(resume=())

    metadata: Json = {"labels": relabel} if relabel else {}
    text = json.dumps(undo.to_json()) if change else None
    if text != node.annotations.get(labels.UNDO):
        metadata["annotations"] = {labels.UNDO: text}
    return {key: part for key, part in (("metadata", metadata), ("spec", spec)) if part}


def _resumed(value: str) -> str:
    """Take away our mark only: a driver upgrade may have added its own meanwhile."""
    return "_".join(part for part in value.split("_") if part != labels.PAUSED) or "true"


def _undo_record(node: Node) -> _Undo:
    try:
        return _Undo.model_validate_json(node.annotations.get(labels.UNDO, "{}"), extra="ignore")
    except pydantic.ValidationError:
        return _Undo()  # Someone edited it, so what is ours is no longer known.
