"""A few training steps in PyTorch: python -m examples.train_torch [FOLDER]"""

import torch
from torch import nn

from .photos import Photos


def main(photos: Photos) -> list[float]:
    torch.manual_seed(0)
    device = next(photos.batches("torch"))[0].device
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, len(photos.classes))]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    losses = []
    for images, labels in photos.batches("torch"):
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    print("losses:", *(f"{loss:.3f}" for loss in main(Photos.from_command_line())))
