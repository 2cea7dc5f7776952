"""Kernels that have one body for the CPU and CUDA. They work on arrays and import no pc3d code."""
