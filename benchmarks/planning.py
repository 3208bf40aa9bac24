"""What planning costs: for a new launch shape, for a repeated one, and for each chunk. It needs no device.

python -m benchmarks.planning
"""

import statistics
import struct
import time
import timeit

from abreast.plan.call import Call, View
from abreast.plan.planner import Planner
from tests.classics.cases import CASES, program


def least(action, number, repeats=7):
    return min(timeit.repeat(action, number=number, repeat=repeats, timer=time.process_time)) / number


def measure(name, call):
    """Seconds to analyse the kernel, to plan and partition a new shape, to repeat a plan, and for a chunk."""
    unit = program().unit
    planners = [Planner(unit, name) for _ in range(7)]
    planner = planners[0]
    new = least(lambda: planners.pop().plan(call).partition(None, 1 << 60).most(48 << 20, 1 << 60), 1)
    plan = planner.plan(call)
    partition = plan.partition(None, 1 << 60)
    start = partition.units // 3
    box = partition.box(start, partition.fit(start, start + max(1, partition.units // 10)))
    repeat, chunk = least(lambda: planner.plan(call), 1000), least(lambda: plan.footprints(box), 100)
    return least(lambda: Planner(unit, name), 1, 3), new, repeat, chunk


def show(label, analysis, new, repeat, chunk):
    print(f"{label:28} {analysis * 1e3:8.1f} ms {new * 1e3:8.2f} ms {repeat * 1e6:8.1f} µs {chunk * 1e6:8.1f} µs")


def main():
    print(f"{'':28} {'analysis':>11} {'new shape':>11} {'repeat':>11} {'a chunk':>11}")
    rows = []
    for name, make in CASES.items():
        case = make()
        rows.append(measure(name, program()[name].binder.bind(case.arguments, *case.sizes.values())[0]))
        show(name, *rows[-1])
    show("median", *map(statistics.median, zip(*rows, strict=True)))
    show("worst", *map(max, zip(*rows, strict=True)))
    for power in (6, 10, 14):
        side = 1 << power
        nbytes, scalar = 4 * side**3, struct.pack("i", side)
        values = View(0, 0, nbytes), View(1, 0, nbytes), scalar, scalar
        call = Call((side - 2,) * 3, None, (1, 1, 1), values, (nbytes, nbytes))
        show(f"laplace3d, 2**{3 * power} elements", *measure("laplace3d", call))


if __name__ == "__main__":
    main()
