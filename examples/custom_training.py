"""Train on your own data, with your own feature, loss, pseudo-label rule and callback, and export the result."""

import keras
import numpy as np
import onnxruntime
import tensorflow as tf

import randla_ssl


def make_field(seed: int) -> dict[str, np.ndarray]:
    """Return a flat field of soil (0), crop rows (1) and weeds (2), which only the noisy `ndvi` tells apart."""
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(0, [12, 12, 0.05], (4000, 3))
    weed_mask = np.hypot(*(xyz[:, :2] - rng.uniform(3, 9, 2)).T) < 2.5
    labels = np.where(weed_mask, 2, xyz[:, 0] % 4 < 2)
    return {"xyz": xyz, "ndvi": rng.normal(np.take([0.1, 0.8, 0.45], labels), 0.08), "label": labels}


def compute_focal_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Return each point's loss (B, N), from its target distribution and its logits, both (B, N, C)."""
    log_probabilities = tf.nn.log_softmax(logits)
    return -tf.reduce_sum(targets * (1 - tf.exp(log_probabilities)) ** 2 * log_probabilities, axis=-1)


def select_confident_labels(prediction: randla_ssl.ScenePrediction) -> np.ndarray:
    """Return class indices (P,), with -1 below a confidence threshold that falls during training."""
    confident_mask = prediction.probabilities.max(axis=1) > 0.9 - 0.4 * prediction.progress
    return np.where(confident_mask, prediction.probabilities.argmax(axis=1), -1)


test_field = make_field(seed=4)
run = randla_ssl.train_semi(
    make_field(seed=0),
    out="runs/fields",
    unlabeled=[make_field(seed) for seed in (1, 2, 3)],
    val=test_field,
    loss=compute_focal_loss,
    pseudo_label_rule=select_confident_labels,
    callbacks=[keras.callbacks.CSVLogger("epochs.csv")],
    set={"data.channels": ["ndvi"], "data.points": 256, "network.widths": [16], "train.epochs": 3, "train.steps": 25},
)
print(f"mIoU on the test field: {run.scores['miou']:.1f}")

session = onnxruntime.InferenceSession(randla_ssl.export(run, "fields-onnx", format="onnx") / "from_crop.onnx")
model = randla_ssl.load(run)
onnx_codes = model.predict_exported(test_field, lambda inputs: session.run(["logits"], inputs)[0])
print(f"onnxruntime agrees with predict on {np.mean(onnx_codes == model.predict(test_field)):.2%} of the points")
