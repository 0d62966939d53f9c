"""From files to pixels: the buffer of a batch, its header table, and the decoders. Internal."""
