import itertools
import json

import pytest

from migwright.sandbox.handle import Sandbox
from support.cluster import Cluster

_numbers = itertools.count()


@pytest.fixture(scope="module")
def sandbox(request, tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    with sandbox.running([], getattr(request.module, "VALUES", {})):
        yield sandbox
    if getattr(request.module, "EXPECTS_ERRORS", False):
        return
    # Anything else in a log is a traceback, and an error is a bug or a right that RBAC lacks.
    for log in (*sandbox.logs.glob("agent-*.log"), sandbox.logs / "controller.log"):
        for line in map(json.loads, log.read_text().splitlines()):
            assert line["level"] != "error", line
            assert "forbidden" not in str(line), line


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
