"""From recorded steps to a tape, from the tape to stages, and back to the windows that they read. Internal."""
