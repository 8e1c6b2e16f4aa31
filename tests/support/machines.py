"""Simulated machines under the production driver code."""

import contextlib
import dataclasses
import io
import json
import os
import subprocess
import threading
from pathlib import Path
from unittest import mock

import pynvml

from migwright import documents
from migwright.driver import nvml
from migwright.driver.host import DriverError, Host
from migwright.sandbox.cluster_file import SandboxNode
from migwright.sandbox.gpu import smi, state
from migwright.sandbox.host import SimulatedHost
from support.build import CATALOGUE

_ONE_PYNVML = threading.Lock()


class Killed(Exception):
    """Stands for a SIGKILL of the process in which it is raised."""


def install(root, *gpus, catalogue=CATALOGUE, **more):
    node = documents.parse(SandboxNode, {"gpus": list(gpus), **more})
    host = SimulatedHost(root)
    host.install(node, catalogue)
    return host


def placements(host):
    """What each GPU holds, in the simulator's own books."""
    return [
        " ".join(
            f"{i.profile.name}@{i.start}" for i in sorted(card.instances, key=lambda i: i.start)
        )
        if card.mig_enabled
        else "off"
        for card in host.machine.read().cards
    ]


def inject(host, *faults):
    with host.machine.edit() as machine:
        machine.faults += faults


@dataclasses.dataclass(frozen=True)
class InProcessHost(Host):
    """Runs the NVML child and nvidia-smi as calls, which saves a quarter second for each."""

    def run(self, command, *, stdin="", env=None, **more):
        simulated = SimulatedHost(self.root)
        if "migwright.driver.nvml" in command:
            with self._as_its_own_process(simulated):
                output = json.dumps(nvml.serve(command[-2], command[-1], json.loads(stdin)))
        elif Path(command[0]).name == "nvidia-smi":
            with (
                self._as_its_own_process(simulated),
                contextlib.redirect_stdout(io.StringIO()) as out,
            ):
                smi.main(simulated.machine, command[1:])
            output = out.getvalue()
        else:
            return super().run(command, stdin=stdin, env=env or {}, **more)
        return subprocess.CompletedProcess(command, 0, output, "")

    @contextlib.contextmanager
    def _as_its_own_process(self, simulated):
        def stop(effect):
            raise Killed if effect == "crash" else DriverError("no answer from the driver")

        loader = {"MIGWRIGHT_NVML_LOADER": simulated.environment["MIGWRIGHT_NVML_LOADER"]}
        with _ONE_PYNVML, mock.patch.dict(os.environ, loader):
            pynvml._nvmlGetFunctionPointer_cache.clear()
            with mock.patch.object(state, "stop_process", stop):
                yield
