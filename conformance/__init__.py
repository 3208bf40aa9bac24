"""Runs the OpenCL tests of Debian's `piglit` package through abreast's public interface."""
