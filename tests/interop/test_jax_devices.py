"""JAX with several devices. Their number is fixed at its start, so each test has a process of its own."""

from types import SimpleNamespace

import pytest

from ..support import require, run_python

START = """
        import jax, jax.numpy as jnp, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        import gpuvision as gv
        from gpuvision import ops
        from tests.support import jpeg, noise, train_chain
        first, second = jax.devices("cpu")
        mesh = Mesh(np.array([first, second]), ("data",))
        ends = np.sort(noise(6, 2, 2, dtype="float32") * 8, 1).reshape(6, 4)
        rois, maps = np.c_[np.zeros(6, "f4"), ends], noise(2, 4, 8, 8, dtype="float32")
        scores = noise(6, dtype="float32")
"""


def on_two_devices(code):
    require("jax")
    run_python(START + code, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")


def test_ops_under_shard_map():
    on_two_devices("""
        def check(function, arguments, split):
            '''Against the same function on each half in turn.'''
            def in_turn(*arguments):
                halves = [[jnp.split(a, 2)[k] if s else a for a, s in zip(arguments, split)] for k in (0, 1)]
                return jnp.concatenate([function(*half) for half in halves])

            specs = tuple(P("data") if s else P() for s in split)
            sharded = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P("data"))
            arguments = list(map(jnp.asarray, arguments))
            np.testing.assert_allclose(jax.jit(sharded)(*arguments), in_turn(*arguments), atol=1e-5)
            if in_turn(*arguments).dtype.kind == "f":
                ours, expected = (
                    jax.jit(jax.grad(lambda *a: (f(*a) ** 2).sum(), range(len(split))))(*arguments)
                    for f in (sharded, in_turn)
                )
                for a, b in zip(ours, expected):
                    np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-5)

        for op in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
            for split in ((False, True), (True, True), (True, False)):
                check(lambda x, boxes: op(x, boxes, 2), (maps, rois), split)
        given = maps, noise(2, 18, 6, 6, dtype="float32"), noise(3, 4, 3, 3, dtype="float32")
        check(ops.deform_conv2d, given, (True, True, False))
        check(lambda boxes, scores: ops.nms_padded(boxes, scores, 0.2, 3)[0], (ends, scores), (True, True))
        check(ops.box_iou_rotated, (rois[:, ::-1] + 1, rois[:, ::-1] + 1), (True, False))
    """)


def test_a_result_is_committed_only_if_its_input_was():
    on_two_devices("""
        chain, files = train_chain(8), [(jpeg(20, 30, k), k) for k in range(2)]
        weights = jax.device_put(jnp.ones(3), second)
        images, labels = next(iter(gv.data.Loader(files, chain, 2, to="jax")))
        loose = [images, labels, chain(jnp.asarray(noise(9, 9, 3))), gv.interop.convert(ends, "jax"), jnp.asarray(ends)]
        loose += [ops.nms(loose[-1], jnp.asarray(scores), 0.5), gv.interop.convert(ends[:0], "jax")]
        assert not any(array.committed for array in loose)
        assert jax.jit(jnp.multiply)(images, weights).device == second
        jax.jit(jnp.sum, in_shardings=NamedSharding(mesh, P("data")))(images)

        for device in (first, second):
            image, boxes = jax.device_put((noise(9, 9, 3), ends), device)
            kept = ops.nms(boxes, jnp.asarray(scores), 0.5)
            results = [chain(image), chain.batch([image]), chain.batch([image], to="jax"), kept, boxes[kept]]
            results += [ops.roi_align(jax.device_put(maps, device), rois, 2), ops.nms(boxes[:0], scores[:0], 0.5)]
            assert all(array.committed and array.device == device for array in results)
    """)


@pytest.mark.parametrize(
    ("platform", "version", "device"), [("tpu", "", "cpu"), ("gpu", "rocm 6", "cpu"), ("gpu", "cuda 12080", "cuda:3")]
)
def test_a_shard_is_made_on_the_host_unless_its_device_is_cuda(platform, version, device):
    require("jax")
    from gpuvision.data._loader._sharded import ShardRows

    holder = SimpleNamespace(platform=platform, local_hardware_id=3, client=SimpleNamespace(platform_version=version))
    assert ShardRows(slice(0, 1), [holder]).device == device
