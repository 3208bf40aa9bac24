"""Source to IR, to facts and to target code. Knows no device, array or worker."""
