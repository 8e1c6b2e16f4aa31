"""Every crash point and every driver failure in turn, each on a node of its own."""

import asyncio
import itertools

import pytest

from migwright.sandbox.gpu import state
from migwright.sandbox.gpu.state import Fault
from support import invariants, machines
from support.build import gpu
from support.world import World

AT_ONCE = 12
SCENES = {
    "instances": ({}, gpu("A30", "2g@0=stays 1g@3=goes"), {"2g": 2}),
    "mode": ({}, gpu("H200", pods=["goes"]), {"7g": 1}),
    "reboot": ({"passthrough": True}, gpu("A30", pods=["goes"]), {"4g": 1}),
}
ENDINGS = ("Applied", "ReconfigureFailed", "RollbackFailed")

scenes = pytest.mark.parametrize("scene", SCENES)


@pytest.fixture
def play(api, folder, scene):
    """Return a function that plays the scene after `sabotage`, and says how it ended."""
    spec, card, instances = SCENES[scene]
    slots = asyncio.Semaphore(AT_ONCE)

    async def play(sabotage=lambda world, node: None):
        async with slots, World(api, folder, alone=False) as world:
            node = await world.add_node(card, **spec)
            before = node.placements
            invariants.guard(world)
            world.controller_api.writes.clear()
            node.agent_api.writes.clear()
            sabotage(world, node)
            await world.apply({"instances": instances}, disruption={"reboot": "IfNeeded"})
            await world.until(lambda: node.reason in ENDINGS, "the end")
            await world.tick()
            ending = {
                "reason": node.reason,
                "placements": "as before" if node.placements == before else node.placements,
                "pending": [each.mig_pending != each.mig_enabled for each in node.machine.cards],
                "workloads": node.workloads,
                "unmarked": node.is_unmarked,
                "offered": invariants.offers_what_it_has(node),
                "boots": node.machine.boots,
            }
            return ending, world, node.machine

    return play


@scenes
async def test_the_controller_can_die_after_any_write(play):
    clean, _, _ = await play()
    assert (clean["reason"], clean["unmarked"], clean["offered"]) == ("Applied", True, True)

    def dying_after(number):
        return play(lambda world, _: setattr(world.controller_api, "dies_after", number))

    # Runs differ by a write or two, so go on until one ends before its crash.
    for first in itertools.count(1, AT_ONCE):
        numbers = range(first, first + AT_ONCE)
        runs = await asyncio.gather(*map(dying_after, numbers))
        assert [ending for ending, _, _ in runs] == [clean] * AT_ONCE
        if len(runs[-1][1].controller_api.writes) < numbers[-1]:
            break
    assert first > 1


@scenes
async def test_the_agent_can_die_at_any_driver_call_or_after_any_write(play):
    clean, world, machine = await play()
    at_calls = [
        play(lambda _, node, n=n: machines.inject(node.host, Fault("crash", skip=n)))
        for n in range(len(machine.calls))
    ]
    after_writes = [
        play(lambda _, node, n=n: setattr(node.agent_api, "dies_after", n + 1))
        for n in range(len(world.nodes[0].agent_api.writes))
    ]
    for ending, _, machine in await asyncio.gather(*at_calls, *after_writes):
        assert ending == clean
        assert not any(fault.times for fault in machine.faults)


@scenes
async def test_any_driver_call_can_fail_in_any_way(play):
    clean, _, machine = await play()
    effects = (state.IN_USE, state.NO_ROOM, state.LOST, "hang", "silent")
    faults = [Fault(effect, skip=n) for n in range(len(machine.calls)) for effect in effects]
    runs = await asyncio.gather(
        *(play(lambda _, node, fault=fault: machines.inject(node.host, fault)) for fault in faults)
    )
    for fault, (ending, _, machine) in zip(faults, runs, strict=True):
        rolled_back = clean | {"reason": "ReconfigureFailed", "placements": "as before"}
        # After its one reboot, a VM cannot go back to MIG off.
        stranded = ending["reason"] == "RollbackFailed" and ending["boots"] == 2
        assert ending in (clean, rolled_back, rolled_back | {"boots": 1}) or stranded, fault
        assert not machine.faults[0].times
