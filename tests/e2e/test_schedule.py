"""A schedule on the installed chart, with the real clock."""

from datetime import UTC, datetime, timedelta

import pytest

from support.build import mig_layout, sevens
from support.cluster import eventually


@pytest.mark.release
def test_a_switch_comes_by_the_controllers_own_clock(cluster):
    cluster.join(timed={"labels": {"pool": "timed"}, "gpus": [sevens("H200")]})
    start = (datetime.now(UTC) + timedelta(seconds=70)).replace(second=0, microsecond=0)
    times = {"start": f"{start:%H:%M}", "end": f"{start + timedelta(hours=1):%H:%M}"}
    night = {"name": "night", **times, "gpus": [{"migEnabled": False}]}
    day = {"instances": {"1g": 7}}
    cluster.apply(mig_layout("timed", day, selects={"pool": "timed"}, schedule=[night]))

    eventually(lambda: cluster.allocatable("timed") == {"gpu": 1})
    cluster.wait_ready("miglayout/timed")
    (change,) = cluster.get("mighistory/timed")["spec"]["changes"]
    assert datetime.fromisoformat(change["started"]) >= start
