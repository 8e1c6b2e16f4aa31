"""Events, which are news for people and never state."""

from datetime import datetime

import structlog

from migwright.api import labels
from migwright.api.conditions import Phase, Verdict
from migwright.documents import Json, some_of
from migwright.kube.client import EVENTS, Api, ApiError
from migwright.lifecycle.observed import Pod

_MAX_NOTE = 1000

log = structlog.get_logger(__name__)


async def announce(
    api: Api, kind: str, name: str, uid: str, verdict: Verdict, now: datetime
) -> None:
    subject = {"apiVersion": labels.API_VERSION, "kind": kind, "name": name, "uid": uid}
    type_ = "Warning" if verdict.phase is Phase.STALLED else "Normal"
    await _post(api, subject, type_, verdict.reason, verdict.message, now)


async def announce_eviction(api: Api, pod: Pod, now: datetime, *, homeless: bool) -> None:
    namespace, _, name = pod.name.partition("/")
    subject = {
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": namespace,
        "name": name,
        "uid": pod.uid,
    }
    message = f"Evicted to change the MIG layout of node {pod.node}."
    if homeless:
        message += f" No node has a free {some_of(pod.requests)} for it afterwards."
    await _post(
        api, subject, "Warning" if homeless else "Normal", "EvictedForMigChange", message, now
    )


async def _post(
    api: Api, subject: Json, type_: str, reason: str, message: str, now: datetime
) -> None:
    log.info(message, kind=subject["kind"], name=subject["name"], reason=reason)
    time = f"{now:%Y-%m-%dT%H:%M:%SZ}"
    event = {
        "metadata": {"generateName": f"{subject['name'][:200]}-"},
        "involvedObject": subject,
        "type": type_,
        "reason": reason,
        "message": message[:_MAX_NOTE],
        "source": {"component": "migwright"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    try:
        # The API takes Events about cluster-scoped objects only in the default namespace.
        await api.create(EVENTS, f"{subject.get('namespace', 'default')}/", event)
    except ApiError as error:
        log.warning("could not post an Event", error=str(error))
