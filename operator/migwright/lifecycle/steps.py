"""What the lifecycle can ask of the reconciler."""

import dataclasses
from datetime import datetime

from migwright.api.conditions import Verdict
from migwright.api.mignode import MigNodeSpec
from migwright.lifecycle.observed import Pod
from migwright.lifecycle.rollout import Cost


@dataclasses.dataclass(frozen=True)
class Store:
    """Write the record, and only then do what it implies."""

    record: MigNodeSpec


@dataclasses.dataclass(frozen=True)
class Evict:
    """Evict the pods, or only ask whether they could be, and come back with the answers."""

    pods: tuple[Pod, ...]
    dry_run: bool = False


@dataclasses.dataclass(frozen=True)
class AskTurn:
    """Ask the rollout whether this node may begin, and come back with the answer."""

    cost: Cost


@dataclasses.dataclass(frozen=True)
class Hold:
    """Nothing more can be done until something changes, or until `wake_at`."""

    verdict: Verdict
    wake_at: datetime | None = None


Step = Store | Evict | AskTurn | Hold
