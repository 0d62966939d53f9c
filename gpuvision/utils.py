raise ImportError("gpuvision has no utils. Keep `from torchvision import utils`; it works beside gpuvision.")
