"""The node's network, which has no kube-proxy and no way out."""

import asyncio
import json

from migwright.sandbox.services import pipe

from . import tools
from .files import NODE_ADDRESS

SERVICE_ADDRESSES = "10.96.0.0/24"
API_SERVICE_ADDRESS = "10.96.0.1"


def set_up():
    """Refuse a network that leads anywhere: a kubelet probes cloud metadata addresses."""
    links = json.loads(tools.run("ip", "-json", "link"))
    routes = json.loads(tools.run("ip", "-json", "route", "show", "table", "all"))
    if routes or [link["ifname"] for link in links] != ["lo"]:
        raise tools.NodeError("this is not a new, empty network namespace")
    tools.run("ip", "link", "set", "lo", "up")
    for address in (NODE_ADDRESS, API_SERVICE_ADDRESS):
        tools.run("ip", "address", "add", f"{address}/32", "dev", "lo")


async def forward_api_service(port):
    """Pass connections to the Service `kubernetes` on to the API server's port."""

    async def connect(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(client_reader, writer), pipe(reader, client_writer))

    return await asyncio.start_server(connect, API_SERVICE_ADDRESS, 443)
