raise ImportError("gpuvision has no models. Keep `from torchvision import models`; it works beside gpuvision.")
