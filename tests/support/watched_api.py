from migwright.kube import client
from support.machines import Killed


class WatchedApi(client.Api):
    """Keeps a list of what it wrote, and can die right after one write."""

    def __init__(self, api):
        super().__init__(api.connection, "test")
        self.writes = []
        self.dies_after = None
        self.on_write = lambda path, body: None

    async def request(self, method, path, body=None, **more):
        answer = await super().request(method, path, body, **more)
        if method != "GET" and not more.get("query", {}).get("dryRun"):
            self.writes.append((path, body))
            self.on_write(path, body)
            if len(self.writes) == self.dies_after:
                raise Killed
        return answer
