"""Carries out what `plan` decides: jobs, staging, shared memory and the supervision of workers."""
