"""The `models` command."""

from randla_ssl.runs.registry import ModelCard, list_model_names, read_model_card


def list_models() -> list[ModelCard]:
    """Describe the built-in models.

    Returns:
        The card of each: its name, description, classes, training data, license and scores.
    """
    return [read_model_card(name) for name in list_model_names()]
