"""Keeps residents on the devices, and runs the jobs that use them.

keeper   the order of everything done to residents, and recovery
depot    where the bytes are: buffers, host copies, checkpoints and spills
flight   one launch, sent down the lanes
lane     one worker's steps, in order, with no waiting for answers
store    one resident's state
"""
