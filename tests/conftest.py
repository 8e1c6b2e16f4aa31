import hypothesis
import pytest

pytest.register_assert_rewrite("support")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", help="run the driver's contract on the real GPU with this UUID")
    parser.addoption("--soak", action="store_true", help="run the stateful test long")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Tests that share a control plane stay on one worker.
    for item in items:
        for fixture in {"sandbox", "control_plane"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(autouse=True)
def _no_real_gpu_or_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("MIGWRIGHT_HOST_ROOT", str(tmp_path / "no-host"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    for name in ("KUBERNETES_SERVICE_HOST", "MIGWRIGHT_PROFILES", "MIGWRIGHT_HOST_SETTINGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
