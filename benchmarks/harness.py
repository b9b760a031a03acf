"""Timing, memory and the printed table that the benchmarks share."""

import time
import tracemalloc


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
    return f"{value * scale:.3g} {unit}"


def table(*headers):
    print()
    row(*headers)
    row(*["---"] * len(headers))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
