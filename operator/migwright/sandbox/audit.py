"""What migwright's processes asked of a sandbox's API server, from that server's own log."""

import contextlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from migwright.sandbox.handle import Sandbox


class Request(NamedTuple):
    user: str
    verb: str
    resource: str
    dry_run: bool
    refused: bool

    @property
    def writes(self) -> bool:
        """One that was refused counts too. The Lease does not."""
        reads = self.dry_run or self.verb in ("get", "list", "watch")
        return not reads and self.resource != "leases"


@contextlib.contextmanager
def recording(sandbox: Sandbox) -> Iterator[list[Request]]:
    """The list is filled when the block ends."""
    requests: list[Request] = []
    with sandbox.audit_log.open() as log:
        log.read()
        yield requests
        # The server may be in the middle of a line at either end.
        whole = (line for line in log if line.startswith('{"kind"') and line.endswith("\n"))
        for entry in map(json.loads, whole):
            target = entry.get("objectRef", {})
            resource = "/".join(filter(None, (target.get("resource"), target.get("subresource"))))
            user = entry["user"]["username"].rpartition(":")[2]
            dry_run = "dryRun=" in entry["requestURI"]
            refused = entry["responseStatus"]["code"] >= 400
            requests.append(Request(user, entry["verb"], resource, dry_run, refused))
