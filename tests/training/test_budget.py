import pytest

from randla_ssl.config.schema import Config, TrainConfig
from randla_ssl.training import budget
from randla_ssl.training.resolution import resolve_schedules, resolve_sizes


@pytest.mark.parametrize(("pretraining_fraction", "expected_epochs"), [(1, 10), (0.1, 4)])
def test_pretraining_epochs_follow_its_fraction_of_the_budget(pretraining_fraction, expected_epochs):
    config = resolve_sizes(Config(minutes=1, data={"grid": 1, "channels": []}), [10_000])
    assert resolve_schedules(config, [10_000], pretraining_fraction, 0).pretrain.epochs == expected_epochs


def test_a_shortened_schedule_keeps_its_final_learning_rate():
    schedule = budget.shorten_epochs(TrainConfig(epochs=80, decay=0.95), seconds=100, refresh_seconds=2)
    assert schedule["epochs"] == 10
    assert schedule["decay"] ** 10 == pytest.approx(0.95**80)


def test_the_clock_divides_the_remaining_time_among_the_epochs(monkeypatch):
    times = iter([10, 14, 16])
    monkeypatch.setattr(budget, "time", type("FakeTime", (), {"monotonic": staticmethod(lambda: next(times))}))
    clock = budget.TrainingClock(start_time=0, minutes=1, estimate_reserve=lambda step_seconds: 5 * step_seconds)
    clock.start_epoch()
    clock.end_step()
    clock.end_step()
    # Of 60 s, 10 passed before the epoch and 10 are reserved. Each of 4 epochs gets 10 s, and 6 are used.
    assert clock.step_seconds == 2
    assert clock.measure_epoch_progress(remaining_epochs=4) == pytest.approx(0.6)
