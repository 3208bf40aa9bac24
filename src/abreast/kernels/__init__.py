"""Kernels that ship with abreast, for its checks, its doctor and its demo."""
