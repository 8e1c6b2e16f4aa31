"""Makes new instances reachable from containers: their device nodes, and the CDI spec."""

from migwright.driver.host import DriverError, Host, check
from migwright.driver.systemd import Systemd

_MANAGEMENT_SPEC = "/run/cdi/management.nvidia.com-gpu.yaml"
_REFRESH_UNIT = "nvidia-cdi-refresh.service"
_TOOLKIT = "/usr/local/nvidia/toolkit"


def refresh(host: Host) -> None:
    """Refresh only what the host already has. The device plugin writes its own spec."""
    systemd = Systemd(host)
    if systemd.is_enabled(_REFRESH_UNIT):
        systemd.command("restart", _REFRESH_UNIT)
    if not host.path(_MANAGEMENT_SPEC).exists():
        return
    driver = host.find_driver()
    dev_root = driver.root if (host.path(driver.root) / "dev").is_dir() else "/"

    # Running nvidia-smi creates the nodes in /dev/nvidia-caps, in the /dev that it sees.
    if dev_root == "/":
        preload = {"LD_PRELOAD": host.as_on_host(driver.library)}
        check(host.run_on_host(driver.nvidia_smi, "-L", env=preload), "nvidia-smi")
    else:
        inside = "/" / driver.nvidia_smi.relative_to(host.path(driver.root))
        check(host.run_on_host("chroot", driver.root, str(inside), "-L"), "nvidia-smi")

    toolkit = host.find_program("nvidia-ctk", _TOOLKIT)
    if toolkit is None:
        raise DriverError(f"the host has no nvidia-ctk with which to refresh {_MANAGEMENT_SPEC}")
    nodes = ["system", "create-device-nodes", "--control-devices", f"--dev-root={dev_root}"]
    check(host.run_on_host(toolkit, *nodes), "nvidia-ctk system create-device-nodes")
    generate = [
        *("cdi", "generate", "--mode=management", "--vendor=management.nvidia.com", "--class=gpu"),
        f"--driver-root={driver.root}",
        f"--dev-root={dev_root}",
        f"--nvidia-cdi-hook-path={host.as_on_host(toolkit.with_name('nvidia-cdi-hook'))}",
        f"--output={_MANAGEMENT_SPEC}",
    ]
    check(host.run_on_host(toolkit, *generate), "nvidia-ctk cdi generate")
