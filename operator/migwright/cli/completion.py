"""Shell completion: the names in a cluster, and the program through which kubectl asks."""

import contextlib
import os
import shlex
import sys

import typer


def nodes(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, incomplete, {"mignodes": ""})


def layouts(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, incomplete, {"miglayouts": ""})


def nodes_and_layouts(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, incomplete, {"mignodes": "", "miglayouts": ""})


def subjects(context: typer.Context, incomplete: str) -> list[str]:
    return _names(context, incomplete, {"mignodes": "node/", "pods": "pod/"})


def for_kubectl() -> None:
    """kubectl runs `kubectl_complete-mig` with the words typed so far."""
    from migwright.cli.main import app

    words = sys.argv[1:] or [""]
    os.environ["_KUBECTL_MIG_COMPLETE"] = "complete_bash"
    os.environ["COMP_WORDS"] = shlex.join(["kubectl-mig", *words])
    os.environ["COMP_CWORD"] = str(len(words))
    with contextlib.suppress(SystemExit):
        app([], prog_name="kubectl-mig")
    print(":0")  # Where nothing was offered, complete a file's name.


def _names(context: typer.Context, incomplete: str, prefixes: dict[str, str]) -> list[str]:
    import asyncio

    from migwright.kube import client

    kubeconfig, name = context.params.get("kubeconfig"), context.params.get("context")

    async def fetch() -> list[str]:
        found: list[str] = []
        async with (
            asyncio.timeout(3),
            client.connect("kubectl-mig", kubeconfig=kubeconfig, context=name) as api,
        ):
            namespace = context.params.get("namespace") or client.current_namespace(
                kubeconfig, name
            )
            for kind in (client.MIG_NODES, client.MIG_LAYOUTS, client.PODS):
                if (prefix := prefixes.get(kind.plural)) is not None:
                    page = await api.request(
                        "GET", kind.path(f"{namespace}/" * (kind is client.PODS))
                    )
                    found += [prefix + each["metadata"]["name"] for each in page["items"]]
        return found

    try:
        return [each for each in asyncio.run(fetch()) if each.startswith(incomplete)]
    except (client.ApiError, TimeoutError):
        return []
