"""The checks of `tools/check_cuda.py`, on emulated kernels."""

import pytest

pytest.importorskip("torch")

from benchmarks.cuda import layers, ops, step


@pytest.fixture(autouse=True)
def load_emulated_kernels(emulated_library):
    ops.load_kernels(emulated_library, "cpu")


def test_layer_check_passes(capsys):
    assert layers.check_layers(1, 64, [16, 64], "cpu", 0)
    assert "attentive_pool 1x16x64, 2 layers" in capsys.readouterr().out


def test_step_check_passes():
    # These widths use no tensor cores, whose tolerance comes from a peer that has TF32.
    assert step.check_step(2, 128, [16, 24], "cpu", 0)


@pytest.mark.parametrize("check", [layers.check_layers, step.check_step])
@pytest.mark.parametrize("factor", [1.2, float("nan")])
def test_checks_report_a_wrong_gradient(monkeypatch, capsys, check, factor):
    compute_gradient = ops._kernels.max_pool_grad
    monkeypatch.setattr(ops._kernels, "max_pool_grad", lambda *arguments: factor * compute_gradient(*arguments))
    assert not check(2, 32, [16], "cpu", 0)
    assert "WRONG" in capsys.readouterr().out
