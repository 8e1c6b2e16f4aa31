"""How long things take on a simulated node."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds. By default, everything is instant."""

    create: float = 0
    destroy: float = 0
    set_mode: float = 0
    pod_start: float = 0
    pod_end: float = 0
    plugin_start: float = 0
    boot: float = 0

    def of_call(self, call: str) -> float:
        """A compute instance is counted with its GPU instance."""
        return {
            "create-instance": self.create,
            "destroy-instance": self.destroy,
            "set-mode": self.set_mode,
            "reset": self.set_mode,
        }.get(call, 0)

    def scaled(self, factor: float) -> "Timing":
        return Timing(*(factor * seconds for seconds in dataclasses.astuple(self)))


# The driver's times are the slowest in public reports. The rest are assumed.
REALISTIC = Timing(
    create=0.16, destroy=1, set_mode=3, pod_start=30, pod_end=30, plugin_start=20, boot=300
)
