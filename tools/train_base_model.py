"""Rebuild the built-in models from nothing, score them, and install them into the package."""

import argparse
import dataclasses
import logging
import os
import sys
from pathlib import Path
from typing import Any

# The benchmarks are not installed.
sys.path.append(str(Path(__file__).resolve().parents[1]))


def main() -> None:
    """Parse the command line, and train or resume each model."""
    # These import TensorFlow, which a process that only imports this module should not wait for.
    from benchmarks.zero_click import measure_model_scores
    from randla_ssl.errors import InputError
    from randla_ssl.reproduction.base_model.recipes import RECIPES
    from randla_ssl.reproduction.base_model.training import train_base_model
    from randla_ssl.runs.registry import install_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=RECIPES, metavar="NAME", help=f"default: {', '.join(RECIPES)}")
    parser.add_argument("--out", type=Path, default=Path("runs/base-model"), help="for the training data and the runs")
    parser.add_argument("--data", type=Path, default=os.environ.get("RANDLA_SSL_DATA"), help="default: RANDLA_SSL_DATA")
    parser.add_argument("--scenes", type=int, dest="scene_count", help="number of simulated scenes in each stage")
    parser.add_argument("--steps", type=int, dest="step_count", help="number of training steps in each stage")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("the real scans are required: pass --data or set RANDLA_SSL_DATA")
    os.environ["RANDLA_SSL_DATA"] = str(arguments.data)
    counts: dict[str, Any] = {
        key: value for key, value in vars(arguments).items() if key.endswith("_count") and value is not None
    }
    logging.basicConfig(format="%(message)s")
    logging.getLogger("randla_ssl").setLevel(logging.INFO)
    for name in arguments.names or RECIPES:
        stages = [dataclasses.replace(stage, **counts) for stage in RECIPES[name].stages]
        recipe = dataclasses.replace(RECIPES[name], stages=stages)
        try:
            run = train_base_model(recipe, arguments.out / name, arguments.data)
            # A model is scored under its own name, so it is installed first.
            install_model(run, recipe.create_card({}), recipe.prior_factors)
            card = recipe.create_card(measure_model_scores(name))
            print(f"Installed {install_model(run, card, recipe.prior_factors)}")
        except InputError as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()
