import asyncio
import json
import os
import tempfile
from pathlib import Path

import pytest

from migwright import assets
from migwright.kube import client
from migwright.sandbox.handle import Sandbox
from support import cli, memory_api
from support.world import World

SHARED_MEMORY = Path("/dev/shm")


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    """A real control plane with our CRDs, but none of our processes."""
    sandbox = Sandbox(tmp_path_factory.mktemp("control-plane"))
    with sandbox.running([], None):
        sandbox.kubectl("create", "namespace", "migwright")
        sandbox.kubectl("create", "-f", str(assets.CRDS))
        sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")
        sandbox.kubectl("wait", "--for=create", "-n", "migwright", "serviceaccount/default")
        yield sandbox


@pytest.fixture
def real_kubeconfig(request):
    """The real control plane's kubeconfig, or None if this test runs in memory."""
    if request.node.get_closest_marker("real_control_plane"):
        return request.getfixturevalue("control_plane").kubeconfig
    return None


@pytest.fixture
async def api(real_kubeconfig):
    if real_kubeconfig:
        async with client.connect("test", kubeconfig=real_kubeconfig) as api:
            yield api
    else:
        yield await memory_api.new_cluster()


@pytest.fixture
async def kubeconfig(api, real_kubeconfig, tmp_path):
    """For a command or a process that is to talk to the same cluster as `api`."""
    if real_kubeconfig:
        yield real_kubeconfig
    else:
        async with memory_api.serving(api, tmp_path / "kubeconfig") as path:
            yield path


@pytest.fixture
def folder():
    # Shorter than tmp_path, because it holds sockets. Each call of the simulated driver rewrites a
    # file, so it is in memory where programs may run from there.
    usable = SHARED_MEMORY.is_dir() and not os.statvfs(SHARED_MEMORY).f_flag & os.ST_NOEXEC
    with tempfile.TemporaryDirectory(dir=SHARED_MEMORY if usable else None) as name:
        yield Path(name)


@pytest.fixture
async def world(api, folder):
    async with World(api, folder) as world:
        yield world


@pytest.fixture
def kubectl_mig(kubeconfig):
    async def run(*arguments, stdin=None):
        connection = ("--kubeconfig", kubeconfig)
        return await asyncio.to_thread(cli.run, *arguments, *connection, stdin=stdin)

    return run


@pytest.fixture
def ask(kubectl_mig):
    """Run a command with `-o json`, and return what it printed."""

    async def ask(*arguments, stdin=None):
        return json.loads((await kubectl_mig(*arguments, "-o", "json", stdin=stdin)).stdout)

    return ask
