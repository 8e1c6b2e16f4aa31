import asyncio
import tempfile
from pathlib import Path

import pytest

from migwright import assets
from migwright.kube import client
from migwright.sandbox.handle import Sandbox
from support import cli
from support.world import World


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    """A control plane with our CRDs, but none of our processes."""
    sandbox = Sandbox(tmp_path_factory.mktemp("control-plane"))
    with sandbox.running([], None):
        sandbox.kubectl("create", "namespace", "migwright")
        sandbox.kubectl("create", "-f", str(assets.CRDS))
        sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")
        sandbox.kubectl("wait", "--for=create", "-n", "migwright", "serviceaccount/default")
        yield sandbox


@pytest.fixture
async def api(control_plane):
    async with client.connect("test", kubeconfig=control_plane.kubeconfig) as api:
        yield api


@pytest.fixture
def folder():
    # Shorter than tmp_path, because it holds sockets.
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
async def world(api, folder):
    async with World(api, folder) as world:
        yield world


@pytest.fixture
def kubectl_mig(control_plane):
    async def run(*arguments, stdin=None):
        connection = ("--kubeconfig", control_plane.kubeconfig)
        return await asyncio.to_thread(cli.run, *arguments, *connection, stdin=stdin)

    return run
