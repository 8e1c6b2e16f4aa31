"""The kubelet's PodResources API: which devices it offers, and which pod has which.

The few fields that we read are declared here, because generated code would tie us to the
protobuf release that generated it.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

from migwright.api.orders import Allocation, Devices
from migwright.hardware.strategy import is_gpu_resource

SERVICE = "v1.PodResourcesLister"
TIMEOUT_SECONDS = 10

# Fields in the order of their numbers. A star marks a repeated one.
_FIELDS = {
    "Devices": {"resource_name": "string", "device_ids": "*string"},
    "Container": {"name": "string", "devices": "*Devices"},
    "Pod": {"name": "string", "namespace": "string", "containers": "*Container"},
    "List": {"pod_resources": "*Pod"},
    "GetAllocatableResources": {"devices": "*Devices"},
}


class KubeletError(Exception):
    pass


def _declare() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="pod_resources.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), start=1):
            is_text = kind.endswith("string")
            message.field.add(
                name=field,
                number=number,
                label=kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL,
                type=kinds.TYPE_STRING if is_text else kinds.TYPE_MESSAGE,
                type_name=None if is_text else kind.lstrip("*"),
            )
    return message_factory.GetMessages([file])


MESSAGES = _declare()
"""Each method's response is under the method's name."""


class Kubelet:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        # Never released: gRPC would otherwise shut down with its last channel, in whichever
        # thread collects that, and under the feet of the event loop.
        grpc.aio.init_grpc_aio()

    async def offered(self) -> tuple[Devices, ...]:
        response = await self._call("GetAllocatableResources")
        return tuple(Devices(resource=name, ids=ids) for name, ids in _merge(response.devices))

    async def allocations(self) -> tuple[Allocation, ...]:
        response = await self._call("List")
        return tuple(
            Allocation(pod=f"{pod.namespace}/{pod.name}", container=c.name, resource=name, ids=ids)
            for pod in sorted(response.pod_resources, key=lambda pod: (pod.namespace, pod.name))
            for c in sorted(pod.containers, key=lambda container: container.name)
            for name, ids in _merge(c.devices)
        )

    async def _call(self, method: str) -> Any:
        # A new channel each time: the socket is replaced whenever the kubelet restarts.
        options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
        try:
            async with grpc.aio.insecure_channel(f"unix:{self._socket}", options) as channel:
                call: Any = channel.unary_unary(f"/{SERVICE}/{method}")
                return MESSAGES[method].FromString(await call(b"", timeout=TIMEOUT_SECONDS))
        except grpc.aio.AioRpcError as error:
            raise KubeletError(
                f"the kubelet does not answer at {self._socket} ({error.code().name}). "
                "Check the chart value agent.kubeletRoot."
            ) from None


def _merge(entries: Iterable[Any]) -> list[tuple[str, tuple[str, ...]]]:
    """The kubelet gives one entry for each device, in no fixed order."""
    ids: defaultdict[str, set[str]] = defaultdict(set)
    for entry in entries:
        if is_gpu_resource(entry.resource_name):
            ids[entry.resource_name].update(entry.device_ids)
    return [(name, tuple(sorted(each))) for name, each in sorted(ids.items()) if each]
