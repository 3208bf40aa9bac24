"""A chain of launches over residents on modelled H100s, by the real itineraries.

Each GPU does its steps in order on one stream, as its worker would send them. The host sends no faster than its
measured cost allows, and no further ahead than its window.
"""

from abreast.plan.residency.itinerary import on_host, plan_itinerary
from abreast.runtime.residents.pipeline import WINDOW_LAUNCHES

LINK = 45e9  # bytes a second, each way
# What a copy, beyond its bytes, and a launch add to a stream, as `gpu_kernels.py` measures them on an H100.
COPY_SECONDS, LAUNCH_SECONDS = 5.8e-6, 2.3e-6
CALL_SECONDS = 15e-6  # of a worker's Python, for each step (assumed; the back end's own part is 3 to 7 us)
NOTICE_SECONDS = 50e-6  # until a worker sees that a step has ended, or that a flag is set (assumed)


def seconds_a_launch(plan, nbytes, gpus, item_seconds, host_seconds, launches=300):
    """In the steady state of a kernel whose two arrays swap places after each launch."""
    partition, split = plan.partition(), tuple((gpu, 1 / gpus) for gpu in range(gpus))
    residents, itineraries = (on_host(nbytes, gpus),) * 2, {}
    device_free, worker_free, sent, landed = [0.0] * gpus, [0.0] * gpus, 0.0, []

    def issue(gpu, earliest, lengths):
        """Returns when these steps have ended."""
        for length in lengths:
            worker_free[gpu] = max(worker_free[gpu], earliest) + CALL_SECONDS
            device_free[gpu] = max(device_free[gpu], worker_free[gpu]) + length
        return device_free[gpu]

    def kernels(chunks):
        return [LAUNCH_SECONDS + partition.box(*chunk).items * item_seconds for chunk in chunks]

    def copies(transfers):
        return [COPY_SECONDS + block.nbytes / LINK for transfer in transfers for block in transfer.region]

    for number in range(launches):
        if residents not in itineraries:
            itineraries[residents] = plan_itinerary(plan, partition, split, dict(enumerate(residents)))
        _, legs, afterwards, _ = itineraries[residents]
        residents = afterwards[1], afterwards[0]
        sent = max(sent, landed[-WINDOW_LAUNCHES] if number >= WINDOW_LAUNCHES else 0) + host_seconds
        signals = {}
        for leg in legs:
            supplies = {each for other in legs for each in other.transfers if each.source == leg.worker}
            signals[leg.worker] = issue(leg.worker, sent, copies(supplies)) + 2 * NOTICE_SECONDS
            issue(leg.worker, sent, kernels(leg.early))
        ends = []
        for leg in legs:
            supplied = max([sent, *(signals.get(transfer.source, sent) for transfer in leg.transfers)])
            ends.append(issue(leg.worker, supplied, [*copies(leg.transfers), *kernels(leg.late), LAUNCH_SECONDS]))
        landed.append(max(ends) + NOTICE_SECONDS)
    return (landed[-1] - landed[-101]) / 100
