"""Runs the agent."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

import structlog

from migwright.agent.worker import Agent
from migwright.driver.gpus import Driver
from migwright.driver.host import Host
from migwright.hardware.catalogue import load_catalogue
from migwright.kube import client, watching
from migwright.kube.pod_resources import Kubelet

RETRY_SECONDS = 2

log = structlog.get_logger(__name__)


async def run(name: str, kubelet_socket: Path, reboot_command: Sequence[str]) -> None:
    host = Host.from_environment()
    async with client.connect("migwright-agent") as api:
        agent = Agent(
            name=name,
            api=api,
            driver=Driver(host, load_catalogue()),
            kubelet=Kubelet(kubelet_socket),
            host=host,
            reboot_command=reboot_command,
        )
        log.info("agent started", node=name)
        await watching.run(api, [agent.mirror], lambda: _work(agent))


async def _work(agent: Agent) -> None:
    while True:
        agent.wake.clear()
        try:
            delay = await agent.step()
        except client.ApiError as error:
            if error.status != 409:  # The watch is about to bring what came in between.
                log.warning("could not write the report", error=str(error))
            delay = RETRY_SECONDS
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(agent.wake.wait(), delay)
