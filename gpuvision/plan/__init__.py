"""From recorded steps to stages, and from the output back to the window that it needs. Internal."""
