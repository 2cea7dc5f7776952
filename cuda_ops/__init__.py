"""Kernels with one body for the CPU and CUDA. Arrays in, arrays out; nothing of pc3d."""
