"""Pod 0 times a small job alone, and then while pod 1 runs a heavy one."""

import os
import select
import socket
import statistics
import sys
import time
from collections.abc import Callable

SECONDS = 20
PORT = 7000

Work = Callable[[], object]


def product(size: int) -> Work:
    import torch

    matrix = torch.rand(size, size, device="cuda", dtype=torch.float16)

    def work() -> None:
        matrix @ matrix
        torch.cuda.synchronize()

    work()  # The first call loads the kernels.
    return work


def p95_ms(work: Work, seconds: float) -> float:
    times: list[float] = []
    end = time.monotonic() + seconds
    while len(times) < 20 or time.monotonic() < end:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.quantiles(times, n=20)[-1]


def measure(work: Work, neighbour: socket.socket, seconds: float) -> str:
    alone = p95_ms(work, seconds)
    neighbour.sendall(b"!")
    if not neighbour.recv(1):
        sys.exit("the neighbour ended before it began")
    beside = p95_ms(work, seconds)
    return (
        f"p95 alone {alone:.2f} ms, beside a neighbour {beside:.2f} ms: {beside / alone:.2f} times"
    )


def disturb(work: Work, measurer: socket.socket) -> None:
    """From when it is told to, until the other hangs up."""
    measurer.recv(1)
    work()
    measurer.sendall(b"!")
    while not select.select([measurer], [], [], 0)[0]:
        work()


def connect(host: str) -> socket.socket:
    while True:  # The Job's deadline ends this if the other pod never starts.
        try:
            return socket.create_connection((host, PORT))
        except OSError:
            time.sleep(1)


if __name__ == "__main__":
    if os.environ["JOB_COMPLETION_INDEX"] == "0":
        with connect(sys.argv[1]) as connection:
            print(measure(product(2048), connection, SECONDS))
    else:
        heavy = product(8192)
        with socket.create_server(("", PORT)) as server:
            disturb(heavy, server.accept()[0])
