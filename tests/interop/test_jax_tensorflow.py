import numpy as np
import pytest

from gpuvision import io
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, noise, require, train_chain

CHAIN = train_chain(8)
FILES = [jpeg(30 + i, 50, i) for i in range(6)]


def test_grain_draws_from_its_own_generator():
    grain = require("grain")
    source = grain.MapDataset.source([{"image": io.EncodedImage(FILES[0]), "label": 1}] * 4).repeat(2)

    def run(function, seed):
        return [element["image"].tobytes() for element in source.seed(seed).random_map(function).to_iter_dataset()]

    first = run(CHAIN, 0)
    assert len(set(first)) == 8 and first == run(CHAIN.random_map, 0) and first != run(CHAIN, 1)


def test_tf_data_from_bytes_equals_batch():
    tf = require("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices((FILES, np.arange(6))).enumerate()
    dataset = dataset.map(v2.tf_map(CHAIN, seed=4, epoch=1), num_parallel_calls=3).batch(6, drop_remainder=True)
    assert dataset.element_spec == (tf.TensorSpec((6, 8, 8, 3), tf.float32), tf.TensorSpec((6,), tf.int64))
    images, labels = next(iter(dataset))
    assert_close(images.numpy(), CHAIN.batch([io.EncodedImage(f) for f in FILES], seed=4, epoch=1, device="cpu"))
    assert labels.numpy().tolist() == list(range(6))


def test_tf_data_shapes_are_as_static_as_the_chain_makes_them():
    tf = require("tensorflow")
    named = tf.data.Dataset.from_tensor_slices({"name": ["a"] * 6, "jpg": FILES})
    with pytest.raises(ValueError, match="encoded="):
        named.map(v2.tf_map(CHAIN))
    resized = named.map(v2.tf_map(v2.Resize(10), encoded="jpg"))
    assert resized.element_spec["jpg"].shape.as_list() == [None, None, 3]
    first = next(iter(resized))
    assert first["name"] == b"a" and first["jpg"].shape == (10, 16, 3)

    decoded = tf.data.Dataset.from_tensor_slices(FILES).map(lambda data: tf.io.decode_jpeg(data, 3))
    assert decoded.map(v2.tf_map(CHAIN)).element_spec == tf.TensorSpec((8, 8, 3), tf.float32)
    unseeded = [
        x.numpy().tobytes() for x in tf.data.Dataset.from_tensors(noise(40, 40, 3)).repeat(5).map(v2.tf_map(CHAIN))
    ]
    assert len(set(unseeded)) == 5
    stated = decoded.map(v2.tf_map(v2.Resize(10), output_signature=tf.TensorSpec((10, None, 3), tf.uint8)))
    assert next(iter(stated)).shape == (10, 16, 3)


def test_tf_data_errors_say_what_is_wrong():
    tf = require("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices([FILES[0], FILES[0][:200]])
    with pytest.raises(tf.errors.OpError, match="cut short"):
        list(dataset.map(v2.tf_map(CHAIN)))
    with pytest.raises(TypeError, match="enumerate"):
        dataset.map(v2.tf_map(CHAIN, seed=0))
