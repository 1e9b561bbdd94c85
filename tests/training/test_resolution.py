from randla_ssl.config.schema import Config
from randla_ssl.training.resolution import resolve_sizes


def test_default_sizes_are_independent_of_hardware(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda *_: ["GPU"])
    config = resolve_sizes(Config().replace_settings({"data.grid": 0.5, "data.channels": []}), [1_000_000])
    assert config.data.points == 4096
    assert config.network.widths == [16, 32, 64, 128]
