"""A few training steps in TensorFlow: python -m examples.train_tensorflow [FOLDER]"""

import tensorflow as tf

from .photos import Photos


def main(photos: Photos) -> list[float]:
    keras, layers = tf.keras, tf.keras.layers
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [layers.Conv2D(8, 3, activation="relu"), layers.GlobalAveragePooling2D(), layers.Dense(len(photos.classes))]
    )
    model.compile(keras.optimizers.SGD(0.3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = []
    for images, labels in photos.batches("tensorflow"):
        model.reset_metrics()
        losses.append(float(model.train_on_batch(images, labels)))
    return losses


if __name__ == "__main__":
    print("losses:", *(f"{loss:.3f}" for loss in main(Photos.from_command_line())))
