"""A small ViT under Hugging Face's Trainer: python -m examples.train_transformers [FOLDER]"""

import tempfile
from typing import Any

import transformers

import gpuvision as gv

from .photos import Photos, train


class Trainer(transformers.Trainer):
    def get_train_dataloader(self) -> Any:
        size, seed = self.args.per_device_train_batch_size, self.args.seed
        return gv.data.Loader(self.train_dataset, train, size, shuffle=True, seed=seed).as_dataloader()


def main(photos: Photos) -> list[float]:
    transformers.set_seed(0)
    # A batch is a dict with these keys, which are the model's arguments.
    rows = [{"pixel_values": image, "labels": label} for image, label in photos.samples]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=32, num_labels=len(photos.classes), **sizes)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(folder, num_train_epochs=4, learning_rate=0.03, logging_steps=4)
        trainer = Trainer(transformers.ViTForImageClassification(config), arguments, train_dataset=rows)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    print("losses:", *(f"{loss:.3f}" for loss in main(Photos.from_command_line())))
