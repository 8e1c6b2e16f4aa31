"""The Kubernetes API as plain JSON, which is several times cheaper than the client's models."""

import contextlib
import dataclasses
import json
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import yaml
from kubernetes.aio import client, config

from migwright.api import labels
from migwright.documents import Json

TIMEOUT_SECONDS = 30
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"


@dataclasses.dataclass(frozen=True)
class Kind:
    group: str
    version: str
    plural: str

    def path(self, key: str = "", subresource: str = "") -> str:
        """A key is `name`, `namespace/name`, or `namespace/` for a collection."""
        namespace, _, name = key.rpartition("/")
        root = ("apis", self.group) if self.group else ("api",)
        scope = ("namespaces", namespace) if namespace else ()
        parts = (*root, self.version, *scope, self.plural, name, subresource)
        return "".join(f"/{quote(part, safe='')}" for part in parts if part)


NODES = Kind("", "v1", "nodes")
PODS = Kind("", "v1", "pods")
EVENTS = Kind("", "v1", "events")
CONFIG_MAPS = Kind("", "v1", "configmaps")
SERVICE_ACCOUNTS = Kind("", "v1", "serviceaccounts")
DAEMON_SETS = Kind("apps", "v1", "daemonsets")
LEASES = Kind("coordination.k8s.io", "v1", "leases")
DISRUPTION_BUDGETS = Kind("policy", "v1", "poddisruptionbudgets")
MIG_LAYOUTS = Kind(labels.GROUP, labels.VERSION, "miglayouts")
MIG_NODES = Kind(labels.GROUP, labels.VERSION, "mignodes")


def key_of(body: Json) -> str:
    metadata = body["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))


class ApiError(Exception):
    """The API server refused, or could not be reached, in which case the status is 0."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, connection: client.ApiClient, manager: str) -> None:
        self.connection, self._manager = connection, manager
        self.writes_until = math.inf
        """A leader's term, by the monotonic clock. A process that was frozen must not act late."""

    async def get(self, kind: Kind, key: str) -> Json | None:
        try:
            return await self.request("GET", kind.path(key))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def each(self, kind: Kind, *, fields: str = "") -> AsyncIterator[Json]:
        query = {"limit": "500", "fieldSelector": fields}
        while True:
            page = await self.request("GET", kind.path(), query=query)
            for item in page["items"]:
                yield item
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def create(self, kind: Kind, key: str, body: Json, subresource: str = "") -> Json:
        return await self._write("POST", kind.path(key, subresource), body)

    async def patch(
        self, kind: Kind, key: str, patch: Json, subresource: str = "", *, type: str = MERGE
    ) -> Json:
        return await self._write("PATCH", kind.path(key, subresource), patch, type)

    async def put_field(
        self, kind: Kind, key: str, pointer: str, value: Json, *, version: str | None
    ) -> Json:
        """Replace a field whole. With a version, fail with 409 unless the object is still at it."""
        patch: list[Json] = [{"op": "add", "path": pointer, "value": value}]
        if version is not None:
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
        subresource = "status" if pointer.startswith("/status") else ""
        return await self._write("PATCH", kind.path(key, subresource), patch, JSON_PATCH)

    async def evict(self, pod: str, uid: str, *, dry_run: bool) -> str:
        """Return why the eviction is refused, or nothing if it is granted or the pod is gone."""
        namespace, _, name = pod.partition("/")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": ["All"] * dry_run},
        }
        try:
            await self.create(PODS, pod, eviction, "eviction")
        except ApiError as error:
            if error.status == 0:
                raise
            return "" if error.status in (404, 409) else str(error).rstrip(".")
        return ""

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        type: str = "application/json",
    ) -> Json:
        method, url, headers, _, _ = await self.connection.param_serialize(
            method,
            path,
            query_params=[(key, value) for key, value in (query or {}).items() if value],
            header_params={"Content-Type": type, "Accept": "application/json"},
            auth_settings=["BearerToken"],
        )
        try:
            timeout: Any = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
            response = await self.connection.call_api(method, url, headers, body, None, timeout)
            text = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "it did not answer in time"
            raise ApiError(0, f"cannot reach the Kubernetes API: {cause}") from error
        try:
            answer: Json = json.loads(text)
        except ValueError:  # A proxy's error page, or the path of a CRD that is not installed.
            raise ApiError(response.status, f"{path}: {response.reason}") from None
        if response.status >= 400:
            raise ApiError(response.status, answer.get("message", str(response.reason)))
        return answer

    async def _write(
        self, method: str, path: str, body: object, type: str = "application/json"
    ) -> Json:
        if time.monotonic() >= self.writes_until:
            raise ApiError(0, "no longer the leader")
        query = {"fieldManager": self._manager, "fieldValidation": "Strict"}
        return await self.request(method, path, body, query=query, type=type)


@contextlib.asynccontextmanager
async def connect(
    manager: str, *, kubeconfig: Path | None = None, context: str | None = None
) -> AsyncIterator[Api]:
    """Connect as kubectl would. A kubeconfig that someone named outranks the pod's own token."""
    configuration = client.Configuration()
    named = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
    try:
        if named or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            await config.load_kube_config(named, context, configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except (config.ConfigException, OSError, yaml.YAMLError) as error:
        raise ApiError(0, f"no cluster to talk to: {error}") from None
    if configuration.host == client.Configuration().host:
        raise ApiError(0, "no cluster to talk to: set KUBECONFIG, or pass --kubeconfig")
    async with client.ApiClient(configuration) as connection:
        connection.user_agent = manager
        yield Api(connection, manager)
