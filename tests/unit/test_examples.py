"""The examples that are programs."""

import runpy
import socket
import threading

import pytest
import yaml
from lupa import LuaRuntime

from support.files import EXAMPLES


@pytest.mark.parametrize(
    ("observed", "conditions", "health"),
    [
        (1, [("Ready", "True", "Applied")], "Progressing"),
        (2, [("Ready", "True", "Applied")], "Healthy"),
        (2, [("Ready", "False", "Draining"), ("Reconciling", "True", "Draining")], "Progressing"),
        (2, [("Ready", "False", "Paused"), ("Reconciling", "True", "Paused")], "Suspended"),
        (2, [("Ready", "False", "Conflict"), ("Stalled", "True", "Conflict")], "Degraded"),
    ],
)
def test_the_argo_cd_health_check(observed, conditions, health):
    (script,) = yaml.safe_load((EXAMPLES / "argocd-cm.yaml").read_text())["data"].values()
    listed = [dict(zip(("type", "status", "reason"), each, strict=True)) for each in conditions]
    status = {"observedGeneration": observed, "conditions": listed}
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(
        {"metadata": {"generation": 2}, "status": status}, recursive=True
    )

    assert lua.execute(script).status == health


def test_the_noisy_neighbour_works_during_the_second_measurement_only():
    script = runpy.run_path(str(EXAMPLES / "noisy-neighbour/measure.py"))
    ours, theirs = socket.socketpair()
    loaded, seen = threading.Event(), []
    neighbour = threading.Thread(target=script["disturb"], args=(loaded.set, theirs))
    neighbour.start()

    with theirs:
        with ours:
            said = script["measure"](lambda: seen.append(loaded.is_set()), ours, 0)
        neighbour.join()

    assert (seen, said.startswith("p95 alone")) == ([False] * 20 + [True] * 20, True)
