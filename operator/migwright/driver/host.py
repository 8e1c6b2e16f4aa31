"""The machine under the driver: where the driver is installed, processes, and the boot."""

import dataclasses
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from migwright.hardware.inventory import Process

_LIBRARY_FOLDERS = (
    "",
    *(f"{usr}lib64" for usr in ("usr/", "")),
    *(f"{usr}lib/{cpu}-linux-gnu" for usr in ("usr/", "") for cpu in ("x86_64", "aarch64")),
    "usr/lib",
)
_PROGRAM_FOLDERS = ("", "usr/bin", "usr/sbin", "bin", "sbin")
_POD_CGROUP = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_MOST_LINKS = 8


class DriverError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Installation:
    library: Path
    nvidia_smi: Path


@dataclasses.dataclass(frozen=True)
class Host:
    root: Path = Path("/")
    """Where the host's file system is mounted."""
    driver_roots: tuple[str, ...] = ("/run/nvidia/driver", "/")
    """Where on the host a driver may be installed. A driver container's comes first."""
    timeout: float = 60
    """Seconds for one command."""

    @classmethod
    def from_environment(cls) -> "Host":
        roots = os.environ.get("MIGWRIGHT_DRIVER_ROOTS")
        return cls(
            Path(os.environ.get("MIGWRIGHT_HOST_ROOT", "/")),
            tuple(roots.split(":")) if roots else cls.driver_roots,
        )

    def find_driver(self) -> Installation:
        """Look afresh each time, because a driver container comes and goes."""
        for root in (self.root / each.lstrip("/") for each in self.driver_roots):
            library = _find(root, _LIBRARY_FOLDERS, "libnvidia-ml.so.1")
            nvidia_smi = _find(root, _PROGRAM_FOLDERS, "nvidia-smi")
            if library and nvidia_smi:
                return Installation(library, nvidia_smi)
        roots = " or ".join(self.driver_roots)
        raise DriverError(f"no NVIDIA driver found: no libnvidia-ml.so.1 and nvidia-smi in {roots}")

    def boot_id(self) -> str:
        return (self.root / "proc/sys/kernel/random/boot_id").read_text().strip()

    def identify(self, pid: int) -> Process:
        folder = self.root / "proc" / str(pid)
        try:
            if pod := _POD_CGROUP.search((folder / "cgroup").read_text()):
                return Process(pod_uid=pod[1].replace("_", "-"))
            return Process(name=f"{(folder / 'comm').read_text(errors='replace').strip()} ({pid})")
        except OSError:
            return Process(name=f"with pid {pid}")

    def run(
        self, command: Sequence[str | Path], *, stdin: str = "", env: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[str]:
        shown = shlex.join([Path(command[0]).name, *map(str, command[1:])])
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **env},
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise DriverError(f"could not run {shown}: {error.strerror}") from None
        try:
            stdout, stderr = child.communicate(stdin, self.timeout)
        except subprocess.TimeoutExpired:
            child.kill()  # And no wait: a process stuck inside the driver does not die.
            raise DriverError(f"no answer in {self.timeout:g} s from {shown}") from None
        return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def _find(root: Path, folders: Sequence[str], name: str) -> Path | None:
    for path in (root / folder / name for folder in folders):
        for _ in range(_MOST_LINKS):
            if not path.is_symlink():
                break
            # An absolute link means that path under the driver's root, not in our container.
            target = path.readlink()
            path = root / target.relative_to("/") if target.is_absolute() else path.parent / target
        if path.is_file():
            return path
    return None
