raise ImportError("gpuvision has no datasets. Keep `from torchvision import datasets`; it works beside gpuvision.")
