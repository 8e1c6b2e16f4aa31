"""A recording of a real H200, and a driver that plays it back."""

import json
import sys

from support.files import DATA

RECORDING = json.loads((DATA / "h200-recording.json").read_text())

_FUNCTION_NOT_FOUND = 13


def _recorded(call, *arguments):
    entries = RECORDING["nvml"]
    return next((e for e in entries if (e["call"], e["args"]) == (call, list(arguments))), None)


class Library:
    """libnvidia-ml.so.1 with only the recorded answers. It knows nothing of the simulator."""

    def __init__(self, _path):
        pass

    def __getattr__(self, name):
        call = name.removesuffix("_v2").removesuffix("_v3").removesuffix("WithFlags")

        def function(*given):
            numbers = [each for each in given[1:] if isinstance(each, int)]
            outs = [each._obj for each in given if hasattr(each, "_obj")]
            if call == "nvmlDeviceGetGpuInstanceProfileInfoV":
                entry = _recorded(call[:-1], *numbers, 2)
            elif call == "nvmlDeviceGetHandleByIndex":
                return 0 if _recorded(call, given[0].value) else 2
            else:
                # The one query that was not recorded; the card ran no process of any kind.
                entry = _recorded(call.replace("MPSCompute", "Compute"), *numbers)
            if entry is None:
                print(f"not recorded: {name}", file=sys.stderr)
                return _FUNCTION_NOT_FOUND
            if "error" in entry:
                return entry["error"]["code"]
            _answer(entry["result"], given, outs)
            return 0

        return function


def _answer(result, given, outs):
    if isinstance(result, str):
        given[-2].value = result.encode()
    elif isinstance(result, dict):
        for field, value in result.items():
            setattr(outs[0], field, value)
    elif isinstance(result, int):
        outs[0].value = result
    elif result and isinstance(result[0], dict):
        outs[0].value = len(result)
        for slot, placement in zip(given[2], result, strict=False):
            slot.start, slot.size = placement["start"], placement["size"]
    else:
        for out, value in zip(outs, result or (), strict=False):
            out.value = value
