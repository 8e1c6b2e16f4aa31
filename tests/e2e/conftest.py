import itertools

import pytest

from migwright.sandbox.handle import Sandbox
from support.cluster import Cluster, assert_no_errors_logged

_numbers = itertools.count()


@pytest.fixture(scope="module")
def sandbox(request, tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    with sandbox.running([], getattr(request.module, "VALUES", {})):
        yield sandbox
    if not getattr(request.module, "EXPECTS_ERRORS", False):
        assert_no_errors_logged(sandbox)


@pytest.fixture
def cluster(sandbox):
    cluster = Cluster(sandbox, f"team-{next(_numbers)}")
    yield cluster
    casualties = [pod for node in cluster.nodes for pod in cluster.machine(node).casualties]
    sandbox.kubectl("delete", "miglayouts,replicasets,pdb", "--all", "-n", cluster.namespace)
    for node in cluster.nodes:
        sandbox.send("leave", node=node)
    sandbox.kubectl("delete", "pods", "--all", "-n", cluster.namespace, "--force")
    assert not casualties, "these pods lost a device while they had it"
