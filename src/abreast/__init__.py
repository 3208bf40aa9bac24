"""Run one unmodified OpenCL C kernel over NumPy arrays on every GPU and CPU at hand."""
