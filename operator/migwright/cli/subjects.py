"""The object that a command is about, written as NAME or, as for kubectl, as KIND/NAME."""

NODE, POD, LAYOUT = "node", "pod", "layout"

_KINDS = {
    **dict.fromkeys(("node", "nodes", "no", "mignode", "mignodes"), NODE),
    **dict.fromkeys(("pod", "pods", "po"), POD),
    **dict.fromkeys(("layout", "miglayout", "miglayouts"), LAYOUT),
}


def split(text: str) -> tuple[str | None, str]:
    """The kind and the name. Text that does not begin with a known kind is all name."""
    prefix, slash, name = text.partition("/")
    # `kubectl get -o name` adds the API group, as in miglayout.migwright.io/inference.
    kind = _KINDS.get(prefix.partition(".")[0].lower())
    return (kind, name) if kind and slash else (None, text)


def name_of(kind: str, text: str) -> str:
    """The name, for a command that takes only this kind."""
    given, name = split(text)
    return name if given == kind else text
