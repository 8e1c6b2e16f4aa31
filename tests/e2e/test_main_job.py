"""The installed chart on a sandbox, judged by nvidia-smi, allocatable and pod UIDs."""

import itertools
import json
import time

from migwright.sandbox import audit
from migwright.sandbox.binaries import SandboxError
from migwright.sandbox.gpu.timing import REALISTIC
from support import build
from support.build import gpu, mig_layout, sevens
from support.cluster import eventually
from support.files import EXAMPLES
from support.scenes import HALVED


def on(node):
    return {"kubernetes.io/hostname": node}


def changes(history, key):
    return [value for value, _ in itertools.groupby(each[key] for each in history)]


def test_one_pod_goes_and_the_others_keep_their_devices(cluster):
    ns = cluster.namespace
    busy = sevens("H200", at0=f"{ns}/at-0", at2=f"{ns}/at-2", at5=f"{ns}/at-5")
    cluster.join(h200={"gpus": [busy, gpu("H200", pods=[f"{ns}/whole"])]})
    cluster.apply(
        build.pod(f"{ns}/cpu", node="h200"), build.pod(f"{ns}/big", {"nvidia.com/mig-3g.71gb": 1})
    )
    before = eventually(lambda: "cpu" in (pods := cluster.running()) and pods)
    held = cluster.machine("h200").allocations
    layout = mig_layout("half", {"devices": [0], **HALVED}, selects=on("h200"))
    planned = cluster.sandbox.run(
        "kubectl", "mig", "plan", "-", "-o", "json", stdin=json.dumps(layout)
    )
    assert json.loads(planned)["nodes"][0]["evict"] == [f"{ns}/at-5"]

    cluster.apply(layout)
    cluster.wait_ready("miglayout/half")

    assert cluster.counts("h200") == [{"1g.18gb": 4, "3g.71gb": 1}, {}]
    assert cluster.allocatable("h200") == {"mig-1g.18gb": 4, "mig-3g.71gb": 1, "gpu": 1}
    after = eventually(lambda: "big" in (pods := cluster.running()) and pods)
    assert "big" not in before
    assert {name for name, uid in before.items() if after.get(name) != uid} == {"at-5"}
    listed = {device.uuid for device in cluster.devices("h200")[0]}
    for name in (f"{ns}/at-0", f"{ns}/at-2"):
        assert cluster.machine("h200").allocations[name] == held[name]
        assert listed >= set(held[name])
    described = cluster.kubectl("describe", "mignode", "h200")
    assert all(phase in described for phase in (f"{ns}/at-5 to leave", "Applied"))


def test_an_a100_goes_from_mig_off_through_two_layouts_and_back(cluster):
    cluster.join(a100={"gpus": [gpu("A100-80GB")]})
    steps = [
        (
            {"instances": {"2g.20gb": 2, "1g.10gb": 2, "1g.10gb+me": 1}},
            {"2g.20gb": 2, "1g.10gb": 3},  # -L drops the +me.
            {"mig-2g.20gb": 2, "mig-1g.10gb": 2, "mig-1g.10gb.me": 1},
        ),
        ({"instances": {"1g.10gb": 7}}, {"1g.10gb": 7}, {"mig-1g.10gb": 7}),
        ({"migEnabled": False}, {}, {"gpu": 1}),
    ]
    for rule, devices, allocatable in steps:
        cluster.apply(mig_layout("a100", rule, selects=on("a100")))
        cluster.wait_ready("miglayout/a100")
        assert (cluster.counts("a100"), cluster.allocatable("a100")) == ([devices], allocatable)
    assert cluster.machine("a100").boots == 1


def test_the_label_selects_an_entry_of_the_watched_config_map(cluster):
    cluster.join(nvl={"gpus": [gpu("H100 NVL")]}, sxm={"gpus": [gpu("H100-SXM-80GB")]})
    config = (EXAMPLES / "mig-parted-config.yaml").read_text()
    cluster.kubectl("apply", "-f", "-", stdin=config)

    with cluster.history("nvl") as nvl, cluster.history("sxm") as sxm:
        cluster.kubectl("label", "node", "nvl", "sxm", "nvidia.com/mig.config=test-config")
        cluster.says("mignode/nvl", "Applied")
        refusal = cluster.says("mignode/sxm", "InvalidLayout")
    assert changes(nvl, "state") == ["", "pending", "success"]
    assert (cluster.counts("nvl"), cluster.allocatable("nvl")) == (
        [{"1g.12gb": 2}],
        {"mig-1g.12gb": 2},
    )
    assert (changes(sxm, "state"), changes(sxm, "cordoned")) == (["", "failed"], [False])
    assert "Did you mean 1g.10gb?" in refusal["message"]
    assert (cluster.machine("sxm").calls, cluster.allocatable("sxm")) == ([], {"gpu": 1})

    cluster.kubectl("apply", "-f", "-", stdin=config.replace('": 2', '": 5'))
    eventually(lambda: cluster.allocatable("nvl") == {"mig-1g.12gb": 5})
    assert cluster.counts("nvl") == [{"1g.12gb": 5}]


def test_a_passthrough_a100_reboots_only_if_allowed_and_only_once(cluster):
    ns = cluster.namespace
    cluster.join(vm={"passthrough": True, "gpus": [gpu("A100-80GB", pods=[f"{ns}/train"])]})
    cluster.apply(build.pod(f"{ns}/cpu", node="vm", owner="Job"))
    before = eventually(lambda: len(pods := cluster.running()) == 2 and pods)
    modes = ("nvidia-smi", "--query-gpu=mig.mode.current,mig.mode.pending", "--format=csv,noheader")

    with cluster.history("vm") as history:
        cluster.apply(mig_layout("vm", HALVED, selects=on("vm")))
        assert cluster.says("miglayout/vm", "RebootRequired")["stalled"]
    assert (changes(history, "cordoned"), cluster.running()) == ([False], before)
    assert cluster.sandbox.run(*modes, node="vm") == "Disabled, Disabled\n"

    with cluster.history("vm") as history:
        cluster.apply(mig_layout("vm", HALVED, selects=on("vm"), disruption={"reboot": "IfNeeded"}))
        cluster.wait_ready("miglayout/vm")
    assert changes(history, "cordoned")[-2:] == [True, False]
    assert changes(history, "cordoned").count(True) == 1
    assert (cluster.machine("vm").boots, cluster.running()) == (2, {})
    assert cluster.counts("vm") == [{"1g.10gb": 4, "3g.40gb": 1}]
    assert cluster.allocatable("vm") == {"mig-1g.10gb": 4, "mig-3g.40gb": 1}


def test_a_matching_node_is_adopted_and_gets_the_same_placements_after_a_reboot(cluster):
    cluster.join(adopted={"gpus": [gpu("H200", "3g@0 1g@5")]})  # Not where we would put them.
    with cluster.history("adopted") as history:
        cluster.apply(mig_layout("same", {"instances": {"3g": 1, "1g": 1}}, selects=on("adopted")))
        cluster.wait_ready("miglayout/same")
    assert (changes(history, "cordoned"), cluster.machine("adopted").calls) == ([False], [])

    def placed():
        return sorted(cluster.sandbox.run("nvidia-smi", "mig", "-lgi", node="adopted").splitlines())

    before = placed()
    cluster.sandbox.run(
        "migwright", "sandbox", "reboot", "--dir", str(cluster.sandbox.dir), "adopted"
    )
    assert cluster.counts("adopted") == [{}]
    eventually(lambda: cluster.allocatable("adopted") == {"mig-1g.18gb": 1, "mig-3g.71gb": 1})
    assert placed() == before


def test_a_disruption_budget_holds_the_change_up_and_an_administrators_cordon_outlasts_it(cluster):
    ns = cluster.namespace
    cluster.join(guarded={"gpus": [sevens("H200", at5=f"{ns}/db")]})
    cluster.apply(build.disruption_budget(f"{ns}/quorum", "db"))
    before = cluster.running()

    with cluster.history("guarded") as history:
        cluster.apply(mig_layout("guarded", HALVED, selects=on("guarded")))
        message = cluster.says("miglayout/guarded", "EvictionBlocked")["message"]
    assert f"pod {ns}/db: PodDisruptionBudget {ns}/quorum" in message
    assert (changes(history, "cordoned"), cluster.running()) == ([False], before)
    assert cluster.counts("guarded") == [{"1g.18gb": 7}]

    cluster.kubectl("cordon", "guarded")
    cluster.kubectl("patch", "pdb/quorum", "-n", ns, "-p", '{"spec": {"minAvailable": 0}}')
    cluster.wait_ready("miglayout/guarded")
    assert cluster.counts("guarded") == [{"1g.18gb": 4, "3g.71gb": 1}]
    assert cluster.allocatable("guarded") == {"mig-1g.18gb": 4, "mig-3g.71gb": 1}
    assert cluster.get("node", "guarded")["spec"]["unschedulable"]


def test_a_change_survives_sigkill_of_both_processes(cluster):
    ns = cluster.namespace
    labels = {"nvidia.com/mig.config": "all-2g.35gb"}
    cluster.join(
        killed={"labels": labels, "gpus": [gpu("H200", f"2g@0={ns}/stays 1g@5={ns}/goes")]}
    )
    before = cluster.running()
    cluster.says("mignode/killed", "ApprovalRequired")
    cluster.sandbox.run("kubectl", "mig", "retry", "all-2g.35gb")
    eventually(lambda: cluster.machine("killed").calls)
    for target in ("killed", "controller"):
        cluster.sandbox.send("kill", target=target)
    cluster.says("mignode/killed", "Applied")
    assert cluster.allocatable("killed") == {"mig-2g.35gb": 3}
    assert cluster.running() == {"stays": before["stays"]}
    assert "unschedulable" not in cluster.get("node", "killed")["spec"]


def test_neither_process_has_rights_that_it_does_not_need(sandbox):
    def can(component, *action):
        account = f"system:serviceaccount:migwright:migwright-{component}"
        try:
            return sandbox.kubectl("auth", "can-i", *action, "-A", "--as", account) == "yes\n"
        except SandboxError:
            return False

    eviction = ("create", "pods", "--subresource=eviction")
    assert can("controller", *eviction)
    for action in (
        ("delete", "pods"),
        ("list", "secrets"),
        ("list", "configmaps"),
        ("patch", "miglayouts"),
    ):
        assert not can("controller", *action)
    for action in (eviction, ("patch", "nodes"), ("list", "pods"), ("patch", "mignodes")):
        assert not can("agent", *action)


def test_realistic_timing_makes_a_change_wait_and_the_audit_log_shows_who_wrote_what(cluster):
    busy = sevens("H200", at0=f"{cluster.namespace}/stays", at5=f"{cluster.namespace}/goes")
    cluster.join(slow={"gpus": [busy], "timing": "realistic", "timeScale": 0.1})

    began = time.monotonic()
    with audit.recording(cluster.sandbox) as requests:
        cluster.apply(mig_layout("slow", HALVED, selects=on("slow")))
        cluster.wait_ready("miglayout/slow")

    assert time.monotonic() - began > 0.1 * (REALISTIC.pod_end + REALISTIC.plugin_start)
    writes = [each for each in requests if each.writes]
    assert {w.resource for w in writes if w.user == "migwright-agent"} == {"mignodes/status"}
    assert "pods/eviction" in {w.resource for w in writes}
