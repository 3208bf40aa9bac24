"""Keeps residents on the devices, and runs the jobs that use them.

desk        where other threads hand in orders
orders      what can be asked, and the log
keeper      issues orders in turn
dispatcher  chooses where a launch runs
pipeline    what has been sent and not yet retired
flight      one launch, sent down the lanes
parking     flights that wait to fly again
exchange    the halos and other bytes that a flight moves
lane        one worker's steps, in order, with no waiting for answers
depot       where the bytes are: buffers, host copies, checkpoints and spills
store       one resident's state
home        runs a launch as an ordinary job, on the host's copies
recovery    goes back to the checkpoint after a setback
sampler     second opinions
stand_in    times a late launch on other workers
doom        fails what is behind a failed launch
"""
