import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf

from randla_ssl.errors import InputError
from randla_ssl.models.network import RandLANet
from randla_ssl.ops import device, library
from randla_ssl.ops.dense import dense
from randla_ssl.ops.pyramid import build_pyramid

needs_kernels = pytest.mark.skipif(library.get_variant() == "plain", reason="the kernels are not built")


@pytest.fixture(autouse=True)
def reset_state(monkeypatch):
    monkeypatch.setattr(library, "list_gpus", list)
    monkeypatch.setattr(library, "_cuda_loaded", False)
    monkeypatch.setattr(library, "precision", "float32")
    device._enable_cuda_kernels.cache_clear()


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A fake GPU with a fake CUDA library. Returns the requested memory growth of each device."""
    growth = {}
    monkeypatch.setattr(library, "list_gpus", lambda: ["card"])
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "Card", "compute_capability": (8, 9)}
    )
    monkeypatch.setenv("RANDLA_SSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, enable: growth.update({gpu: enable}))
    monkeypatch.setattr(library, "CUDA_LIBRARY", tmp_path / "_cuda.so")
    monkeypatch.setattr(library, "load_cuda", lambda _: setattr(library, "_cuda_loaded", True))
    library.CUDA_LIBRARY.write_text(str(tmp_path))
    return growth


def make_batch():
    rng = np.random.default_rng(1)
    xyz = rng.uniform(-1, 1, (2, 40, 3)).astype(np.float32)
    return {**build_pyramid(xyz, rng.integers(0, 2**31, (2, 40), np.int32), [4], 8), "features": tf.constant(xyz)}


def create_training_step():
    keras.utils.set_random_seed(0)
    model = RandLANet(3, 2, [16], head=[8], dropout=0.0)

    def step(batch):
        with tf.GradientTape() as tape:
            labels = tf.cast(batch["features"][..., 2] > 0, tf.int32)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(batch, training=True)))
        weights = [weight.value for weight in model.trainable_weights]
        for weight, gradient in zip(weights, tape.gradient(loss, weights, unconnected_gradients="zero"), strict=True):
            weight.assign_sub(0.1 * gradient)
        return loss

    return model, tf.function(step, jit_compile=device.use_xla(), autograph=False)


@needs_kernels
@pytest.mark.slow
def test_training_under_xla_matches_the_kernels(monkeypatch):
    def train():
        (model, step), batch = create_training_step(), make_batch()
        before = [weight.numpy() for weight in model.trainable_weights]
        losses = [float(step(batch)) for _ in range(3)]
        return losses, np.concatenate([np.ravel(w - b) for w, b in zip(model.trainable_weights, before, strict=True)])

    assert not device.use_xla()
    losses, change = train()
    monkeypatch.setenv("RANDLA_SSL_KERNELS", "xla")
    assert device.use_xla() and library.get_kernels("geometry")
    xla_losses, xla_change = train()
    assert losses[-1] < 0.9 * losses[0]
    np.testing.assert_allclose(xla_losses, losses, rtol=3e-3)
    # They usually agree to 1e-5. The bound allows for an activation that rounding moves across zero.
    assert np.linalg.norm(xla_change - change) < 0.02 * np.linalg.norm(change)


@needs_kernels
def test_the_cuda_backend_uses_only_ops_with_a_gpu_kernel(monkeypatch):
    monkeypatch.setattr(library, "_cuda_loaded", True)
    graph = create_training_step()[1].get_concrete_function(make_batch()).graph
    native = {op.type.removesuffix("Grad") for op in graph.get_operations() if op.type.startswith("Randla")}
    assert native == {"RandlaBatchNorm", "RandlaMaxPool", "RandlaPositionMoments", "RandlaAttentivePool"}
    for k, width in [(17, 8), (16, 4), (16, 10), (16, 260)]:
        assert library.get_edge_kernels(tf.zeros((1, 1, k)), width) is None


def test_bfloat16_rounds_only_the_products():
    x, kernel, bias = tf.constant([[[1.001]]]), tf.Variable([[1.0]]), tf.constant([1e-3])
    device.set_precision("bfloat16")
    with library.plain_definitions(), tf.GradientTape() as tape:
        y = dense(x, kernel, bias)
    assert y.numpy().item() == np.float32(1) + np.float32(1e-3)
    assert y.dtype == tape.gradient(y, kernel).dtype == tf.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: device.select_device("gpu"), "TensorFlow sees none"),
        (lambda: device.select_device("tpu"), "auto, cpu or gpu"),
        (lambda: device.set_precision("float16"), "float32 or bfloat16"),
    ],
)
def test_bad_choices(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("error", [tf.errors.ResourceExhaustedError(None, None, "OOM"), MemoryError()])
def test_running_out_of_memory_names_the_settings(error):
    settings = r"data\.batch, data\.points or network\.widths"
    with pytest.raises(InputError, match=settings), device.explain_out_of_memory():
        raise error


@needs_kernels
def test_gpu_without_nvcc_warns_and_uses_xla(gpu, monkeypatch, caplog):
    library.CUDA_LIBRARY.unlink()
    monkeypatch.setenv("NVCC", "none")
    monkeypatch.setattr(device.logger, "handlers", [caplog.handler])
    device.select_device("auto")
    assert "no nvcc was found" in caplog.text
    assert "randla-ssl[gpu]" in caplog.text
    assert gpu == {"card": True}
    assert device.use_xla()
    assert device.describe_device().startswith("Device: Card. Kernels: plain under XLA in float32")


@needs_kernels
def test_first_use_builds_the_kernels_once_for_the_visible_gpu(gpu, builder, monkeypatch):
    built_architectures = []

    def build_cuda(library_path, _object_directory, architectures):
        built_architectures.append(architectures)
        library_path.touch()

    library.CUDA_LIBRARY.unlink()
    monkeypatch.setattr(device.runpy, "run_path", lambda _: builder | {"build_cuda": build_cuda})
    monkeypatch.setattr(device, "run_self_test", lambda path: "" if path.exists() else "missing")
    for _ in range(2):
        device._enable_cuda_kernels.cache_clear()
        device.select_device("auto")
    assert built_architectures == [[89]]
    assert library.get_backend() == "cuda"


@needs_kernels
@pytest.mark.parametrize(
    ("status", "output", "warning", "run_count"),
    [(0, "[]", "", 1), (0, '["knn"]', "wrong results from knn", 1), (-11, "", "status -11", 2)],
)
def test_only_a_completed_self_test_is_cached(gpu, monkeypatch, caplog, status, output, warning, run_count):
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, status, output, "")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(device.logger, "handlers", [caplog.handler])
    for _ in range(2):
        device._enable_cuda_kernels.cache_clear()
        device.select_device("gpu")
    assert len(commands) == run_count
    assert device.use_xla() == bool(warning)
    assert warning in caplog.text if warning else "failed" not in caplog.text


@needs_kernels
def test_the_comparison_notices_a_wrong_gradient(monkeypatch):
    ops = library.load_ops("network")
    compute_gradient = ops.randla_max_pool_grad
    monkeypatch.setattr(ops, "randla_max_pool_grad", lambda *arguments: 1.01 * compute_gradient(*arguments))
    assert device.find_mismatched_ops(8) == ["max_pool"]
