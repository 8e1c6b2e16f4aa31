"""The Dockerfile's install and entry steps, in a folder that stands for the image."""

import json
import re
import shutil
import subprocess
import sys

from support.files import ROOT


def test_the_dockerfiles_steps_give_a_program_that_runs(tmp_path):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    ignored = shutil.ignore_patterns(*(ROOT / ".dockerignore").read_text().split())
    context = shutil.copytree(ROOT, tmp_path / "src", symlinks=True, ignore=ignored)
    (install,) = re.findall(r"(?m)^RUN (.*)", text)
    for step in install.split("&&"):
        words = [word.replace("/opt/", f"{tmp_path}/") for word in step.split()]
        subprocess.run(
            [sys.executable if w == "python" else w for w in words], cwd=context, check=True
        )
    shutil.rmtree(context)  # The last stage has only the environment.

    entry = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", text)[1])
    path = re.search(r"(?m)^ENV PATH=(.*):\$PATH", text)[1].replace("/opt/", f"{tmp_path}/")
    env = {"PATH": path, "KUBECONFIG": str(tmp_path / "none"), "MIGWRIGHT_HOST_ROOT": str(tmp_path)}

    def run(*arguments):
        return subprocess.run([*entry, *arguments], env=env, capture_output=True, text=True)

    assert "3g.71gb" in run("profiles", "show", "H200").stdout
    # Each gets as far as looking for the cluster, so all that it imports is there.
    for arguments in (["controller"], ["agent", "--node=a"], ["uninstall", "a/b"]):
        assert run(*arguments).stderr.splitlines()[-1].startswith("error: no cluster to talk to")
