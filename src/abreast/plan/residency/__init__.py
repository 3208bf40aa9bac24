"""Decides where a launch over residents runs, and which bytes must move first.

stretches  sets of bytes
itinerary  one launch: each worker's chunks, the transfers, and who holds what afterwards
balance    the workers' fractions of every launch
"""
