import pydantic
import pytest

from randla_ssl import InputError
from randla_ssl.config.format_1 import RENAMED_KEYS
from randla_ssl.config.loading import PRESET_DIRECTORY, build_config
from randla_ssl.config.schema import Config


def test_later_sources_win(tmp_path):
    (tmp_path / "user.yaml").write_text("train: {epochs: 7, steps: 9}\nseed: 1")
    config = build_config(["paper", tmp_path / "user.yaml"], ["train.steps=11"], seed=2)
    assert (config.train.decay, config.train.epochs, config.train.steps, config.seed) == (0.95, 7, 11, 2)


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml")))
def test_each_preset_differs_from_the_defaults(preset):
    assert build_config([preset]) != build_config()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbftrain:\r\n  epochs: 10\r\n\r\n  decay: 0.5\r\n",
        "Train:\n  EPOCHS: 10\n  Decay: 5e-1".encode("utf-16"),
        b"# a title\n---\ndata:\ntrain: {epochs: 010}\ntrain: {decay: '0.5'}",
        b"train.epochs: 10\ntrain.decay: .5",
    ],
)
def test_encoding_case_and_layout_do_not_change_a_config(tmp_path, content):
    (tmp_path / "user.yaml").write_bytes(content)
    assert build_config([tmp_path / "user.yaml"]) == build_config([], {"train.epochs": 10, "train.decay": 0.5})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: {epoch: 3}", "unknown key train.epoch"),
        ("trian: {epochs: 3}", "unknown key trian.epochs"),
        ("train: 3", "is a section"),
        ("train: {epochs: 2020-13-45}", "valid integer"),
        ("train: {epochs: yes}", "valid integer"),
        ("minutes: 1:30", "valid number"),
        ("train:\n  decay: 0,95", "valid number"),
        ("seed: 1\nseed: 2", "given twice"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("seed: !!python/object/apply:os.getpid []", "valid integer"),
        ("", "has none"),
        ("train: [", "not valid YAML"),
    ],
)
def test_an_invalid_config_error_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "user.yaml").write_text(text)
    with pytest.raises(InputError, match=f"user.yaml: .*{cause}"):
        build_config([tmp_path / "user.yaml"])


@pytest.mark.parametrize(("old_key", "new_key"), RENAMED_KEYS.items())
def test_a_renamed_key_gets_an_error_with_its_new_name(tmp_path, old_key, new_key):
    assert new_key in Config().flatten()
    (tmp_path / "user.yaml").write_text(f"{old_key}: 0")
    for arguments in ({"assignments": f"{old_key}=0"}, {"files": [tmp_path / "user.yaml"]}):
        with pytest.raises(InputError, match=f"{old_key} has been renamed to {new_key}"):
            build_config(**arguments)


def test_a_removed_key_gets_an_error():
    with pytest.raises(InputError, match=r"predict\.core has been removed"):
        build_config(assignments="predict.core=0.5")


def test_a_config_is_immutable():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        Config().train.epochs = 1
