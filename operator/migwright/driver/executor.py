"""Take GPUs from whatever state they are in to the one ordered.

The steps are worked out from what is there, so an order that was cut short is simply run again.
"""

from collections.abc import Collection, Sequence

import tenacity

from migwright.api.orders import GpuOrder, Outcome
from migwright.documents import some_of
from migwright.driver.gpus import Driver, InUseError
from migwright.driver.host import DriverError
from migwright.hardware.inventory import Gpu
from migwright.planning.planner import GpuPlan


def execute(
    driver: Driver, orders: Sequence[GpuOrder], allocated: Collection[str]
) -> tuple[Outcome, str]:
    """Carry out the orders. `allocated` has the UUIDs of the devices that pods were given."""
    try:
        plans = _plans(driver, orders)
        for plan, order in zip(plans, orders, strict=True):
            if objection := _objection(plan, order, allocated):
                return Outcome.REFUSED, objection
        _destroy(driver, plans)
        if any(map(_mode_differs, plans)):
            plans, said = _switch_modes(driver, plans, orders)
            if stuck := [plan for plan in plans if _mode_differs(plan)]:
                pending = all(plan.gpu.mig_pending == plan.target.mig_enabled for plan in stuck)
                message = f"{some_of(str(p.gpu) for p in stuck)} did not switch MIG mode: {said}"
                return Outcome.MODE_PENDING if pending else Outcome.FAILED, message
        driver.create((plan.gpu, each) for plan in plans for each in plan.create)
        _check(driver, orders)
    except DriverError as error:
        text = str(error)
        return Outcome.FAILED, f"{text[0].upper()}{text[1:]}."
    return Outcome.DONE, ""


def _plans(driver: Driver, orders: Sequence[GpuOrder]) -> list[GpuPlan]:
    gpus = {gpu.uuid: gpu for gpu in driver.read()}
    if missing := [order.target.uuid for order in orders if order.target.uuid not in gpus]:
        raise DriverError(f"the driver no longer lists {some_of(missing)}")
    return [GpuPlan(gpus[order.target.uuid], order.target) for order in orders]


def _objection(plan: GpuPlan, order: GpuOrder, allocated: Collection[str]) -> str:
    """Look once more just before destroying: the driver would not protect an idle pod."""
    gpu = plan.gpu
    if gpu.state != plan.target and (gpu.processes or gpu.uuid in allocated):
        return f"{gpu} is in use."
    permitted = {(each.profile, each.start) for each in order.may_destroy}
    for instance in (each for each in gpu.instances if each.placement in plan.destroy):
        placed = instance.placement
        if instance.processes or any(uuid in allocated for uuid in instance.uuids):
            return f"The {placed} on {gpu} is in use."
        # One that stands where a target does, but differs from it, was left half made.
        half_made = any(
            (each.profile, each.start) == (placed.profile, placed.start) for each in plan.create
        )
        if (placed.profile, placed.start) not in permitted and not half_made:
            return f"{gpu} has a {placed}, which the plan did not know of."
    return ""


@tenacity.retry(
    # A monitor can keep a handle for a moment after the last process has gone.
    retry=tenacity.retry_if_exception_type(InUseError),
    stop=tenacity.stop_after_attempt(3),
    wait=tenacity.wait_exponential(multiplier=0.25),
    reraise=True,
)
def _destroy(driver: Driver, plans: Sequence[GpuPlan]) -> None:
    driver.destroy((plan.gpu, each) for plan in plans for each in plan.destroy)


def _mode_differs(plan: GpuPlan) -> bool:
    return plan.switches_mode or plan.gpu.mig_pending != plan.target.mig_enabled


def _switch_modes(
    driver: Driver, plans: list[GpuPlan], orders: Sequence[GpuOrder]
) -> tuple[list[GpuPlan], str]:
    """Return the plans from there on, and the first thing that nvidia-smi complained of."""
    said = ""
    for enabled in (False, True):
        if gpus := [p.gpu for p in plans if _mode_differs(p) and p.target.mig_enabled == enabled]:
            said += driver.request_mode(gpus, enabled=enabled)
    plans = _plans(driver, orders)
    if gpus := [plan.gpu for plan in plans if _awaits_reset(plan.gpu)]:
        said += driver.reset(gpus)
        plans = _plans(driver, orders)
    complaints = (
        line for line in said.splitlines() if not line.startswith(("Enabled", "Disabled"))
    )
    return plans, next(filter(None, complaints), "nvidia-smi reported success").rstrip(".") + "."


def _awaits_reset(gpu: Gpu) -> bool:
    return gpu.mig_pending != gpu.mig_enabled and not gpu.reboots_to_switch_mode


def _check(driver: Driver, orders: Sequence[GpuOrder]) -> None:
    plans = _plans(driver, orders)
    if wrong := [str(plan.gpu) for plan in plans if plan.changes]:
        raise DriverError(f"the driver reported success, but {some_of(wrong)} did not change")
    if disagreement := driver.disagreement([plan.gpu for plan in plans]):
        raise DriverError(f"afterwards, {disagreement}")
