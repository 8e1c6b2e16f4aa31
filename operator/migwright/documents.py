"""Users' YAML as checked values, or as an error that names the field."""

import difflib
import hashlib
import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, BinaryIO, Self, TypeVar

import pydantic
import yaml
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # Counted with aliases expanded.

Json = dict[str, Any]


class InputError(Exception):
    """Something that a user wrote cannot be used."""

    def __init__(self, message: str, *, field: str = "", file: str = "") -> None:
        super().__init__(": ".join(part for part in (file, field, message) if part))
        self.message, self.field, self.file = message, field, file

    def in_file(self, file: str) -> "InputError":
        return InputError(self.message, field=self.field, file=file)


class Frozen(pydantic.BaseModel):
    """An immutable value that is spelt in camelCase when stored."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        defer_build=True,
    )

    def __eq__(self, other: object) -> bool:
        # Several times faster than pydantic's, which also looks at what we do not use.
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __hash__(self) -> int:
        return hash(tuple(self.__dict__.values()))

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @classmethod
    def from_stored(cls, data: Json) -> Self:
        """Read what the API server holds, to which a later release may have added fields."""
        return cls.model_validate(data, extra="ignore")


ModelT = TypeVar("ModelT", bound=pydantic.BaseModel)


def read_limited(stream: BinaryIO) -> bytes:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError("larger than the limit of 1 MiB")
    return data


def load_all(data: bytes | str) -> list[tuple[Any, list[InputError]]]:
    """Return the documents of a YAML or JSON file that are not empty, each with its repeated keys.

    YAML libraries keep the last of two equal keys, which would drop instances unseen.
    """
    documents = []
    try:
        _check_limits(data)
        loader = _Loader(data)
        while loader.check_data():  # type: ignore[no-untyped-call]
            loader.repeats = []
            if (document := loader.get_data()) is not None:
                documents.append((document, loader.repeats))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = " ".join(part for part in (error.problem, error.context) if part)
        raise InputError(f"not valid YAML: {cause}", field=line) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"not UTF-8 text: {error.reason} at byte {error.position}") from None
    except (ValueError, LookupError, AttributeError) as error:
        # What PyYAML raises for a scalar that is not what it looks like, such as 2025-13-45.
        raise InputError(f"not valid YAML: cannot read a value ({error})") from None
    if not documents:
        raise InputError("the file is empty")
    return documents


def load_one(data: bytes | str) -> Any:
    (first, repeats), *others = load_all(data)
    if repeats:
        raise repeats[0]
    if others:
        raise InputError(f"holds {len(others) + 1} YAML documents, but must hold one")
    return first


def dump(data: object, *, inline: type | tuple[type, ...] = (list, dict)) -> str:
    """Write YAML with collections of these types on one line, if they hold no collections."""

    class Dumper(yaml.SafeDumper):
        def represent_data(self, data: object) -> yaml.Node:
            node: yaml.Node = super().represent_data(data)
            if isinstance(node, yaml.CollectionNode) and not isinstance(data, inline):
                node.flow_style = False
            return node

    return yaml.dump(data, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=100)


def parse(model: type[ModelT], data: object, *, at: str = "") -> ModelT:
    """Check `data`, which a user wrote at the path `at`, against a model."""
    try:
        return model.model_validate(data, by_name=False)
    except pydantic.ValidationError as error:
        # A misspelt field is also a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(_explain(first, model), field=_path(at, first["loc"])) from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence to append to a message, or nothing if no known word is close."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word.lower()[:100], spellings, n=1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


def some_of(names: Iterable[str], *, limit: int = 5) -> str:
    """List names in a stable order and a bounded length, as a stored message needs."""
    ordered = sorted(set(names))
    rest = f" and {len(ordered) - limit} more" if len(ordered) > limit else ""
    return ", ".join(ordered[:limit]) + rest


def digest(*values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class _Loader(yaml.CSafeLoader):
    repeats: list[InputError]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    line = f"line {key.start_mark.line + 1}"
                    self.repeats.append(
                        InputError(f"the key {key.value} is given twice", field=line)
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _check_limits(data: bytes | str) -> None:
    """Measure the file from the parser's events, before anything is built from it."""
    values = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            values += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            anchored[event.anchor] = MAX_VALUES  # An alias from inside it would never end.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = values - before
        if len(opened) > MAX_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            raise InputError(f"holds more than the limit of {MAX_VALUES:,} values, with aliases")


def _path(root: str, location: Sequence[int | str]) -> str:
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in location]
    return (root + "".join(steps)).removesuffix(".[key]").lstrip(".")[:200]


def _explain(error: ErrorDetails, model: type[pydantic.BaseModel]) -> str:
    given = error["input"]
    shown = json.dumps(given, default=str)[:60] if not isinstance(given, dict | list) else ""
    match error["type"]:
        case "extra_forbidden":
            return "unknown field." + did_you_mean(str(error["loc"][-1]), _field_names(model))
        case "missing":
            return "this field is required"
        case "value_error":
            return str(error["ctx"]["error"])
        case "tuple_type" | "list_type":
            return f"must be a list: write [{shown}]" if shown and given != "" else "must be a list"
        case "model_type" | "dict_type":
            return "must be a mapping of keys to values"
        case "string_type" if shown:
            return "must be text: put it in quotes"
    cause = error["msg"].replace("Input should", "must").replace("Tuple should", "must")
    return f"{cause}, not {shown}" if shown else cause.replace(" after validation", "")


def _field_names(model: type[pydantic.BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    parts = [schema, *schema.get("$defs", {}).values()]
    return {name for part in parts for name in part.get("properties", ())}
