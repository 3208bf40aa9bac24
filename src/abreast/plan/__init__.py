"""Decides what runs where. Pure: no I/O, clock, thread or driver."""
