"""Evaluates a kernel's addresses and guards for one launch, where scalars and sizes are numbers.

    forms ─► domain ─► arithmetic ─► evaluator, loops ─► tracer

It may over-estimate, and it knows when it has.
"""

from abreast.plan.reach.tracer import Overrun, Trace, Tracer

__all__ = ["Overrun", "Trace", "Tracer"]
