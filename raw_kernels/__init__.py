"""The CUDA sources, the table that they read, and the code that compiles and launches them. Internal."""
