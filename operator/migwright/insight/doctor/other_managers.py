"""Does another tool also manage MIG on these nodes?"""

from collections.abc import Iterator

from migwright.devices import neighbours
from migwright.insight.doctor.check import Cluster, Fault


def check(cluster: Cluster) -> Iterator[Fault]:
    for seen in (seen for seen in cluster.nodes if not seen.node.opted_out):
        if other := neighbours.other_manager(seen):
            fix = (
                "Turn the other off. For mig-manager, set GPU Operator's migManager.enabled=false."
            )
            # Without the pod's name the message is the same on every node, so they share a finding.
            problem = other.message.partition(" (pod")[0].rstrip(".")
            yield Fault(seen.node.name, f"{problem}.", fix)
