"""Kernels that ship with abreast, for its self-test and its demo."""
