import hypothesis
import pytest

pytest.register_assert_rewrite("support")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_real_gpu_or_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("MIGWRIGHT_HOST_ROOT", str(tmp_path / "no-host"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    for name in ("KUBERNETES_SERVICE_HOST", "MIGWRIGHT_PROFILES", "MIGWRIGHT_DRIVER_ROOTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
