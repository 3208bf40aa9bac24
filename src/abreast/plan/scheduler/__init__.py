"""Decides which worker runs which units, and when. `plan.events` has its vocabulary.

machine     turns events into changes of state
dispatch    hands out what waits: failed chunks first, then the lanes in turn
rescue      races overdue attempts, and finds hung workers
shares      divides what is left of a job so that its workers finish together
sizing      cuts a share into chunks
profiles    where along a job its cost lies
teams       whether the host's cores should compute, feed the others, or both
witnesses   second opinions
speeds      what has been measured
state       workers, lanes, jobs and attempts
invariants  what must hold after every event
"""

from abreast.plan.scheduler.machine import Scheduler

__all__ = ["Scheduler"]
