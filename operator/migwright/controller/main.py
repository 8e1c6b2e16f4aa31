"""Runs the controller."""

import functools
from datetime import UTC, datetime

import structlog

from migwright.api.settings import Settings
from migwright.controller.fleet import Fleet, Task
from migwright.controller.layouts import LayoutReconciler
from migwright.controller.nodes import NodeReconciler
from migwright.controller.queue import WorkQueue
from migwright.kube import client, watching

WORKERS = 16

log = structlog.get_logger(__name__)


async def run(settings: Settings) -> None:
    queue = WorkQueue[Task]()
    fleet = Fleet(settings, queue.add)
    clock = functools.partial(datetime.now, UTC)
    async with client.connect("migwright-controller") as api:
        reconcilers: dict[client.Kind, NodeReconciler | LayoutReconciler] = {
            client.MIG_NODES: NodeReconciler(api, fleet, clock),
            client.MIG_LAYOUTS: LayoutReconciler(api, fleet, clock),
        }

        async def serve() -> None:
            log.info("controller started", nodes=len(fleet.nodes.items))
            await queue.serve(lambda t: reconcilers[t.kind].reconcile(t.name), workers=WORKERS)

        await watching.run(api, fleet.mirrors, serve)
