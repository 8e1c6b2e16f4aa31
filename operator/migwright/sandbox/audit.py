"""What migwright's processes asked of a sandbox's API server, from that server's own log."""

import contextlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from migwright.sandbox.handle import Sandbox


class Request(NamedTuple):
    user: str
    verb: str
    resource: str
    dry_run: bool

    @property
    def writes(self) -> bool:
        """A write that was refused counts too. Renewing the Lease does not."""
        reads = self.dry_run or self.verb in ("get", "list", "watch")
        return not reads and self.resource != "leases"


@contextlib.contextmanager
def recording(sandbox: Sandbox) -> Iterator[list[Request]]:
    """The list is filled when the block ends. A watch counts at the time when it was closed."""
    requests: list[Request] = []
    began = datetime.now(UTC)
    yield requests
    *lines, _unfinished = sandbox.audit_log.read_text().split("\n")
    for entry in map(json.loads, lines):
        when = entry["stageTimestamp" if entry["verb"] == "watch" else "requestReceivedTimestamp"]
        if datetime.fromisoformat(when) >= began:
            target = entry.get("objectRef", {})
            resource = "/".join(filter(None, (target.get("resource"), target.get("subresource"))))
            user = entry["user"]["username"].rpartition(":")[2]
            dry_run = "dryRun=" in entry["requestURI"]
            requests.append(Request(user, entry["verb"], resource, dry_run))
