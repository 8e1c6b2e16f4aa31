"""One small cluster, and for many pods the nodes of it on which they may run.

Both the model and the real kube-scheduler are held to this table.
"""

from typing import NamedTuple

from migwright.kube import client, storage
from migwright.kube.client import NAMESPACES
from support import build

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST, ZONE, SIZE = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/size"
NODES = {
    "a1": {ZONE: "a", SIZE: "8"},
    "a2": {ZONE: "a", SIZE: "4"},
    "b1": {ZONE: "b"},
    "zoneless": {},
    "tainted": {ZONE: "c"},
}
USUAL = "a1 a2 b1 zoneless"
TEAM, OTHER_TEAM = "scheduling", "scheduling-other"
# These nodes have no kubelet, so a real control plane taints them sooner or later.
NO_KUBELET = [
    {"key": f"node.kubernetes.io/{each}", "operator": "Exists"}
    for each in ("not-ready", "unreachable")
]


def node(name):
    has = {"cpu": "4", "memory": "8Gi", "pods": "3" if name == "b1" else "110"}
    has |= {f"example.com/on-{name}": "1"} | ({"example.com/rdma": "1"} if name == "a2" else {})
    taints = [{"key": "soft", "effect": "PreferNoSchedule"}]
    taints += [{"key": "team", "value": "ml", "effect": "NoSchedule"}] * (name == "tainted")
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "metadata": {"name": name, "labels": {HOST: name, "cases": "yes", **NODES[name]}},
        "spec": {"taints": taints},
        "status": {"capacity": has, "allocatable": has, "conditions": ready},
    }


def pod(app="probe", on=None, *, namespace=TEAM, limits=None, port=None, labels=None, **spec):
    spec["tolerations"] = [*spec.get("tolerations", ()), *NO_KUBELET]
    spec["nodeSelector"] = {"cases": "yes", **spec.get("nodeSelector", {})}
    metadata = {"labels": {"app": app, **(labels or {})}}
    body = build.pod(f"{namespace}/{app}", limits, node=on, metadata=metadata, **spec)
    if port:
        body["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80, **port}]
    return body


def holds(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def on_nodes(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def term(app, key, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def beside(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(key=ZONE, spec=None, **more):
    usual = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
    constraint = term("web", key) | usual | more
    return pod("web", topologySpreadConstraints=[constraint], **(spec or {}))


def mounting(claim):
    return pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": claim}}])


def _claim(name, storage_class="", *, bound=False, mode="ReadWriteOnce"):
    metadata = {"namespace": TEAM, "name": name}
    spec = {"accessModes": [mode], "storageClassName": storage_class}
    spec["resources"] = {"requests": {"storage": "2Gi"}}
    if bound:
        metadata["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        spec["volumeName"] = name
    return storage.CLAIMS, {"metadata": metadata, "spec": spec}


def _volume(name, where, storage_class="", *, size="2Gi", mode="ReadWriteOnce"):
    spec = {
        "accessModes": [mode],
        "capacity": {"storage": size},
        "storageClassName": storage_class,
        "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [where]}},
    }
    if not storage_class:
        spec["claimRef"] = {"namespace": TEAM, "name": name}
    status = {"phase": "Available" if storage_class else "Bound"}
    return storage.VOLUMES, {"metadata": {"name": name}, "spec": spec, "status": status}


def _class(name, provisioner, mode="WaitForFirstConsumer", **more):
    body = {"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": mode}
    return storage.CLASSES, body | more


_ZONE_B = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
CLUSTER = [
    *((client.NODES, node(name)) for name in NODES),
    (NAMESPACES, {"metadata": {"name": TEAM}}),
    (NAMESPACES, {"metadata": {"name": OTHER_TEAM, "labels": {"tier": "gold"}}}),
    _class("at-once", "example.com/disks", "Immediate"),
    _class("zonal", "example.com/disks", allowedTopologies=_ZONE_B),
    _class("local", "kubernetes.io/no-provisioner"),
    _volume("in-a", holds(ZONE, "In", "a")),
    _volume("private", holds(ZONE, "In", "a"), mode="ReadWriteOncePod"),
    _volume("small-disk", holds(HOST, "In", "a1"), "local", size="1Gi"),
    _volume("large-disk", holds(HOST, "In", "a2"), "local"),
    _claim("in-a", bound=True),
    _claim("private", bound=True, mode="ReadWriteOncePod"),
    _claim("unbound", "at-once"),
    _claim("zonal", "zonal"),
    _claim("local", "local"),
]


class Case(NamedTuple):
    pod: dict
    nodes: str
    running: tuple = ()


def case(probe, nodes, *running):
    return Case(probe, nodes, running)


_BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b1"]}]}
_GOLD = {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
_DB, _WEB = pod("db", "a1"), pod("web", "a1")
_FOREIGN_DB = pod("db", "a1", namespace=OTHER_TEAM)
_PRIVATE = mounting("private")["spec"]["volumes"]
CASES = {
    "no constraint": case(pod(), USUAL),
    "node selector": case(pod(nodeSelector={ZONE: "a"}), "a1 a2"),
    "NotIn takes nodes without the label": case(
        pod(affinity=on_nodes(holds(ZONE, "NotIn", "a"))), "b1 zoneless"
    ),
    "any one node term": case(pod(affinity=on_nodes(holds(SIZE, "Gt", "4"), _BY_NAME)), "a1 b1"),
    "toleration": case(pod(tolerations=[{"key": "team", "value": "ml"}]), f"{USUAL} tainted"),
    "toleration of another value": case(pod(tolerations=[{"key": "team", "value": "x"}]), USUAL),
    "cpu to the last millicore": case(
        pod(limits={"cpu": "300m"}),
        "a1 b1 zoneless",
        pod("x", "a1", limits={"cpu": "3700m"}),
        pod("y", "a2", limits={"cpu": "3701m"}),
    ),
    "memory": case(pod(limits={"memory": "9Gi"}), ""),
    "extended resource": case(pod(limits={"example.com/rdma": "1"}), "a2"),
    "limit on pods": case(pod(), "a1 a2 zoneless", *(pod(name, "b1") for name in "xyz")),
    "host port": case(
        pod(port={"hostIP": "10.0.0.1"}),
        "a2 b1 zoneless",
        pod("x", "a1", port={"protocol": "TCP"}),
        pod("y", "a2", port={"protocol": "UDP"}),
        pod("z", "b1", port={"hostIP": "10.0.0.2"}),
    ),
    "affinity to a host": case(pod(affinity=beside(term("db", HOST))), "a1", _DB),
    "affinity to a zone": case(pod(affinity=beside(term("db", ZONE))), "a1 a2", _DB),
    "affinity to nobody": case(pod(affinity=beside(term("db", ZONE))), ""),
    "the first of a group": case(pod(affinity=beside(term("probe", ZONE))), "a1 a2 b1"),
    "one pod must match all affinity terms": case(
        pod(affinity=beside(term("db", ZONE), term("web", ZONE))), "", _DB, _WEB
    ),
    "affinity stays in its namespace": case(
        pod(affinity=beside(term("db", HOST))), "", _FOREIGN_DB
    ),
    "affinity by namespace selector": case(
        pod(affinity=beside(term("db", HOST, **_GOLD))), "a1", _FOREIGN_DB, pod("db", "b1")
    ),
    "anti-affinity on hosts": case(pod(affinity=apart(term("db", HOST))), "a2 b1 zoneless", _DB),
    "anti-affinity in zones": case(pod(affinity=apart(term("db", ZONE))), "b1 zoneless", _DB),
    "anti-affinity in all namespaces": case(
        pod(affinity=apart(term("db", HOST, namespaceSelector={}))), "a2 b1 zoneless", _FOREIGN_DB
    ),
    "anti-affinity of a running pod": case(
        pod(), "b1 zoneless", pod("db", "a1", affinity=apart(term("probe", ZONE)))
    ),
    "anti-affinity with no selector": case(pod(affinity=apart({"topologyKey": HOST})), USUAL, _DB),
    "anti-affinity within a revision": case(
        pod(labels={"rev": "2"}, affinity=apart(term("db", HOST, matchLabelKeys=["rev"]))),
        "a1 b1 zoneless",
        pod("db", "a1", labels={"rev": "1"}),
        pod("db", "a2", labels={"rev": "2"}),
    ),
    "spread needs the label": case(spread(), "a1 a2 b1"),
    "spread over zones": case(spread(), "b1", _WEB),
    "spread with a larger skew": case(spread(maxSkew=2), "a1 a2 b1", _WEB),
    "spread that is level": case(spread(), "a1 a2 b1", _WEB, pod("web", "b1")),
    "spread counts a tainted zone": case(
        spread(nodeTaintsPolicy="Ignore"), "", _WEB, pod("web", "b1")
    ),
    "spread with too few domains": case(spread(minDomains=3), "", _WEB, pod("web", "b1")),
    "spread within the selected nodes": case(
        spread(spec={"nodeSelector": {ZONE: "a"}}), "a1 a2", _WEB
    ),
    "spread beyond the selected nodes": case(
        spread(spec={"nodeSelector": {ZONE: "a"}}, nodeAffinityPolicy="Ignore"), "", _WEB
    ),
    "spread of other pods": case(
        spread(labelSelector={"matchLabels": {"app": "db"}}), "a1 a2 b1", _DB
    ),
    "spread with an empty selector": case(spread(labelSelector={}), "a1 a2 b1", _WEB),
    "spread that is only preferred": case(spread(whenUnsatisfiable="ScheduleAnyway"), USUAL, _WEB),
    "bound volume": case(mounting("in-a"), "a1 a2"),
    "missing claim": case(mounting("missing"), ""),
    "unbound claim": case(mounting("unbound"), ""),
    "volume that is made where the class allows": case(mounting("zonal"), "b1"),
    "local volume that is large enough": case(mounting("local"), "a2"),
    "volume for one pod": case(mounting("private"), "a1 a2"),
    "volume for one pod, taken": case(mounting("private"), "", pod("x", "a1", volumes=_PRIVATE)),
}
