"""The HTTP port of a long-running process."""

import contextlib
from collections.abc import AsyncIterator, Callable

from aiohttp import web


@contextlib.asynccontextmanager
async def serving(address: str, ailment: Callable[[], str]) -> AsyncIterator[None]:
    """Answer /healthz with what `ailment` says is wrong. With no address, do nothing."""

    async def health(_request: web.Request) -> web.Response:
        wrong = ailment()
        return web.Response(status=503 if wrong else 200, text=f"{wrong or 'ok'}\n")

    app = web.Application()
    app.router.add_get("/healthz", health)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        if address:
            host, _, port = address.rpartition(":")
            await web.TCPSite(runner, host or None, int(port)).start()
        yield
    finally:
        await runner.cleanup()
