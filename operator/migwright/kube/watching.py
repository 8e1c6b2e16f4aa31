"""Local copies of API objects, fed by kopf's watches.

kopf's own indexes start in quadratic time, and after a re-list it reports no deletion that it
missed. So its handlers only feed these mirrors, which also list for themselves now and then.
"""

import asyncio
import dataclasses
import itertools
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

import kopf
import structlog

from migwright.documents import Json
from migwright.kube.client import Api, ApiError, Kind, key_of

RESYNC_SECONDS = 300
DEAD_SECONDS = 180
_SOON_SECONDS = 10

T = TypeVar("T")
log = structlog.get_logger(__name__)


@dataclasses.dataclass
class Mirror(Generic[T]):
    kind: Kind
    convert: Callable[[Json], T]
    changed: Callable[[str, T | None, T | None], None]
    """Called with the key, the old and the new value, if those differ."""
    fields: str = ""
    items: dict[str, T] = dataclasses.field(default_factory=dict)
    versions: dict[str, int] = dataclasses.field(default_factory=dict)
    _deleted: dict[str, int] = dataclasses.field(default_factory=dict)
    _unwatched: dict[str, tuple[int, float]] = dataclasses.field(default_factory=dict)
    """Versions that we got some other way and the watch still owes us, and since when."""

    def watched(self, event_type: str | None, body: Json) -> None:
        key, version = key_of(body), int(body["metadata"]["resourceVersion"])
        if event_type == "DELETED":
            self.drop(key, version)
        else:
            self.put(body)
        if key in self._unwatched and self._unwatched[key][0] <= version:
            del self._unwatched[key]

    def watch_is_dead(self, now: float) -> bool:
        return any(now - since > DEAD_SECONDS for _, since in self._unwatched.values())

    def put(self, body: Json) -> None:
        """Take an object from a watch, a read or a write, unless a later state is known."""
        key, version = key_of(body), int(body["metadata"]["resourceVersion"])
        if version > max(self.versions.get(key, -1), self._deleted.get(key, -1)):
            old, new = self.items.get(key), self.convert(body)
            self.items[key], self.versions[key] = new, version
            self._unwatched.setdefault(key, (version, time.monotonic()))
            if old != new:
                self.changed(key, old, new)

    def drop(self, key: str, version: int) -> None:
        """Forget an object that was gone at `version`, unless it has been created again since."""
        self._deleted[key] = max(version, self._deleted.get(key, -1))
        if key in self.items and self.versions[key] <= version:
            del self.versions[key]
            self._unwatched.pop(key, None)
            self.changed(key, self.items.pop(key), None)

    async def refresh(self, api: Api, key: str) -> None:
        known = self.versions.get(key, -1)
        if body := await api.get(self.kind, key):
            self.put(body)
        else:
            self.drop(key, known)

    async def relist(self, api: Api, fields: str, known: Sequence[str]) -> None:
        """List a part of the objects, of which we now hold `known`."""
        unseen = {key: self.versions[key] for key in known}
        async for body in api.each(self.kind, fields=fields):
            unseen.pop(key_of(body), None)
            self.put(body)
        for key, version in unseen.items():
            self.drop(key, version)

    async def resync(self, api: Api) -> None:
        self._deleted.clear()
        await self.relist(api, self.fields, list(self.items))


def ailment(mirrors: Sequence[Mirror[Any]]) -> str:
    """kopf retries a broken watch for ever, so the only sign of one is what it fails to bring."""
    dead = [each.kind.plural for each in mirrors if each.watch_is_dead(time.monotonic())]
    return f"the watch of {', '.join(dead)} is dead" if dead else ""


async def run(
    api: Api, mirrors: Sequence[Mirror[Any]], main: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Fill the mirrors, then keep them current while `main` runs, until a signal or an error."""
    for mirror in mirrors:
        await mirror.resync(api)
    registry, settings = kopf.OperatorRegistry(), _settings()
    kopf.on.login(registry=registry)(_login(api))
    for mirror in mirrors:
        kind = mirror.kind
        kopf.on.event(kind.group, kind.version, kind.plural, registry=registry)(_feed(mirror))
        if mirror.fields:
            settings.watching.field_selectors[kind.group, kind.version, kind.plural] = mirror.fields
    operator = kopf.operator(
        registry=registry, settings=settings, standalone=True, clusterwide=True
    )
    tasks = [asyncio.create_task(each) for each in (main(), _resync(api, mirrors), operator)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Needs no right to watch CRDs or namespaces.
    settings.watching.chunk_size = 500
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.queueing.worker_limit = 50
    settings.queueing.idle_timeout = 0.01  # An idle worker keeps its place in that limit.
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    return settings


def _login(api: Api) -> Callable[..., Coroutine[Any, Any, kopf.ConnectionInfo]]:
    async def login(**_: object) -> kopf.ConnectionInfo:
        # kopf calls this again on a 401, by when the client has read the rotated token.
        configuration = api.connection.configuration
        header = await configuration.get_api_key_with_prefix("BearerToken", "authorization")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            token=header.split()[-1] if header else None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    return login


def _feed(mirror: Mirror[Any]) -> Callable[..., Coroutine[Any, Any, None]]:
    async def feed(event: Json, **_: object) -> None:
        mirror.watched(event["type"], event["object"])

    return feed


async def _resync(api: Api, mirrors: Sequence[Mirror[Any]]) -> None:
    # The first comes soon, for what was deleted between our list and kopf's.
    for delay in itertools.chain([_SOON_SECONDS], itertools.repeat(RESYNC_SECONDS)):
        await asyncio.sleep(delay)
        try:
            for mirror in mirrors:
                await mirror.resync(api)
        except ApiError as error:
            log.warning("could not list objects again", error=str(error))
