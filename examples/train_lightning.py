"""Training and validation under Lightning: python -m examples.train_lightning [FOLDER]"""

from typing import Any

import lightning
import torch
from torch import nn

import gpuvision as gv

from .photos import Photos, train


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes)
        )
        self.losses: list[float] = []

    def training_step(self, batch: Any) -> torch.Tensor:
        images, labels = batch
        loss = nn.functional.cross_entropy(self.layers(images), labels)
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch: Any) -> None:
        images, labels = batch
        self.log("accuracy", (self.layers(images).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.3)


def main(photos: Photos) -> list[float]:
    torch.manual_seed(0)
    folder = gv.data.ImageFolder(photos.root)
    # With several devices, these shard themselves once Lightning has started the ranks.
    training = gv.data.Loader(folder, train, batch_size=16, shuffle=True, to="torch")
    validation = gv.data.Loader(folder, gv.recipes.imagenet_eval(32), batch_size=16, to="torch")
    model = Classifier(len(folder.classes))
    lightning.Trainer(max_epochs=6, logger=False, enable_checkpointing=False).fit(model, training, validation)
    return model.losses


if __name__ == "__main__":
    print("losses:", *(f"{loss:.3f}" for loss in main(Photos.from_command_line())))
