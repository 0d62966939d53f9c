"""A few training steps in JAX: python -m examples.train_jax [FOLDER]"""

from typing import Any

import jax
import jax.numpy as jnp

from .photos import Photos


def loss_of(weights: Any, images: Any, labels: Any) -> Any:
    features = jax.lax.conv_general_dilated(
        images, weights["filters"], (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )
    logits = jax.nn.relu(features).mean((1, 2)) @ weights["classifier"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


@jax.jit
def step(weights: Any, images: Any, labels: Any) -> tuple[Any, Any]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, images, labels)
    return jax.tree.map(lambda weight, gradient: weight - 0.3 * gradient, weights, gradients), loss


def main(photos: Photos) -> list[float]:
    shapes = {"filters": (3, 3, 3, 8), "classifier": (8, len(photos.classes))}
    weights = {name: 0.1 * jax.random.normal(jax.random.key(i), shapes[name]) for i, name in enumerate(shapes)}
    losses = []
    for images, labels in photos.batches("jax"):
        weights, loss = step(weights, images, labels)
        losses.append(float(loss))
    return losses


if __name__ == "__main__":
    print("losses:", *(f"{loss:.3f}" for loss in main(Photos.from_command_line())))
