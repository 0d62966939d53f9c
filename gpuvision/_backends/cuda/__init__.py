"""The CUDA back end: it gathers stages into launches, and queues them. Internal."""
