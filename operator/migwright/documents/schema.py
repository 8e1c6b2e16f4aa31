"""Checks a user's data against a model, and explains the first mistake."""

import functools
import json
from collections.abc import Sequence
from typing import TypeVar

import pydantic
from pydantic_core import ErrorDetails

from migwright.documents.errors import InputError
from migwright.text import did_you_mean

ModelT = TypeVar("ModelT", bound=pydantic.BaseModel)


def parse(model: type[ModelT], data: object, *, at: str = "") -> ModelT:
    """Check `data`, which a user wrote at the path `at`, against a model."""
    try:
        return model.model_validate(data, by_name=False)
    except pydantic.ValidationError as error:
        # A misspelt field is also a missing one, and the misspelling is the better clue.
        first = min(
            error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden"
        )
        raise InputError(_explain(first, model), field=field_path(first["loc"], at)) from None


def field_path(location: Sequence[int | str], root: str = "") -> str:
    """Spell keys and indices like spec.gpus[0].instances."""
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in location]
    return (root + "".join(steps)).removesuffix(".[key]").lstrip(".")[:200]


def _explain(error: ErrorDetails, model: type[pydantic.BaseModel]) -> str:
    given = error["input"]
    shown = "" if isinstance(given, dict | list | tuple) else json.dumps(given, default=str)[:60]
    match error["type"]:
        case "extra_forbidden" if error["loc"][-1] in _field_names(model):
            return "unknown field at this level. Check what it is indented under."
        case "extra_forbidden":
            return "unknown field." + did_you_mean(str(error["loc"][-1]), _field_names(model))
        case "missing":
            return "this field is required"
        case "value_error":
            return str(error["ctx"]["error"])
        case kind if given is None and kind.endswith("_type"):
            return "has no value"
        case "tuple_type" | "list_type":
            return f"must be a list: write [{shown}]" if shown and given != "" else "must be a list"
        case "model_type" | "dict_type":
            return "must be a mapping of keys to values"
        case "int_type" if isinstance(given, str) and given.isdecimal():
            return f"{shown} is text, but must be a number: remove the quotes"
        case "bool_type" if isinstance(given, str) and given.lower() in ("true", "false"):
            return f"{shown} is text, but must be true or false: remove the quotes"
        case "string_type" if shown:
            return "must be text: put it in quotes"
    cause = error["msg"].replace("Input should", "must").replace("Tuple should", "must")
    return f"{cause}, not {shown}" if shown else cause.replace(" after validation", "")


@functools.cache
def _field_names(model: type[pydantic.BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    parts = [schema, *schema.get("$defs", {}).values()]
    return {name for part in parts for name in part.get("properties", ())}
