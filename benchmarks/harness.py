"""How a benchmark times a call, and hands its measurements to `run.py`."""

import json
import time
import tracemalloc
from typing import NamedTuple


class Run(NamedTuple):
    """One solver's seconds and the accuracy that it reached, unless it was cut off before."""

    name: str
    time: float
    accuracy: str
    is_finished: bool = True


def best_time(function, repeats=5):
    """Return the shortest of several runs, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_memory(function):
    """Return the most memory, in MB, that a call holds beyond what was there before."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def seconds(value):
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{float(f'{value * scale:.3g}'):g} {unit}"


def compare(workload, ours, peer, *, memory, flops=0, read=0, target=None):
    """Report a race. We did `flops` in products and `read` so many bytes, and aim at a ratio."""
    work = {"memory": memory, "flops": float(flops), "read": float(read), "target": target}
    _report(workload=workload, ours=ours, peer=peer, **work)


def figure(what, value, target="", *, is_met=True):
    """Report a measurement that has no peer."""
    _report(what=what, value=value, target=target, is_met=bool(is_met))


def _report(**fields):
    print(json.dumps(fields), flush=True)
