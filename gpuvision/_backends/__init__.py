"""The code that executes stages, on the CPU and on CUDA. Internal."""
