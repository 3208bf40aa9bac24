"""The child process that drives one device. The only place that loads a driver."""
