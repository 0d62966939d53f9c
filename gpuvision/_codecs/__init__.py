"""Reading headers, and decoding with nvImageCodec and Pillow. Internal."""
