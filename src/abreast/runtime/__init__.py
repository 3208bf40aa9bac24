"""Carries out what `plan` decides. In the order that a job meets them:

launcher, matching, recipe   check a call, and work out what launches of its shape share
job, engine                  its state, and its life
future, delivery             how its caller hears of it
express, shuttle             the short way, for small launches that recur
crew, trip, merging          one chunk's way through one worker
checks, self_test, opinions  whether a result counts
inquest, faults              whose fault a failure is, and the words for a kernel's
evidence, bundle             what is kept of an incident
residents/                   launches on arrays that stay on the devices

And what they all stand on:

loop, threads, lifetime      who runs what, and how it all ends
discovery, placement         which devices there are, and on which cores their workers run
supervisor, process, vitals  a worker, one life of it, and whether that is frozen
station, room, ring          a running worker, its memory, and its staging slots
segments                     host memory that workers can map
"""
