"""Running stages on CV-CUDA's operators. Internal."""
