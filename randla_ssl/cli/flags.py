"""The flags that several commands share, as keywords of `ArgumentParser.add_argument`."""

import argparse
import re
from typing import Any


def _parse_names(text: str) -> list[str]:
    return re.split(r"[,;\s]+", text.strip(", "))


def _parse_codes(text: str) -> list[int]:
    try:
        return [int(code) for code in _parse_names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected class codes such as 2,3,6, not {text!r}") from None


def _parse_reclassify(text: str) -> list[int] | str:
    return "all" if text.strip().lower() == "all" else _parse_codes(text)


SHARED_FLAGS: dict[str, dict[str, Any]] = {
    "file": {"metavar": "FILE"},
    "run": {"metavar": "RUN"},
    "paths": {"nargs": "+", "metavar": "PATH", "help": "files or directories"},
    "--label-field": {"metavar": "NAME", "help": "the field with the classes, if its name is not a standard one"},
    "--units": {
        "choices": ["m", "ft", "us-ft", "cm", "mm"],
        "type": str.lower,
        "help": "the length unit of a file that declares none",
    },
    "--columns": {"type": _parse_names, "metavar": "x,y,z,...", "help": "the column names of a table with no header"},
    "--overwrite": {"action": "store_true", "help": "replace an existing output"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--device": {"choices": ["auto", "cpu", "gpu"], "type": str.lower, "help": "default: a GPU if one is visible"},
    "--recipe": {"choices": ["default", "paper"], "type": str.lower, "help": "our settings, or the published ones"},
    "--config": {"metavar": "NAME|FILE", "help": "a preset or a YAML file"},
    "--set": {
        "action": "extend",
        "nargs": "+",
        "metavar": "KEY=VALUE",
        "help": "change a setting, such as train.epochs=5",
    },
    "--seed": {"type": int, "help": "seed of the random numbers (default: 0)"},
    "--classes": {"type": _parse_codes, "metavar": "2,3,6", "help": "the class codes to learn; others are unlabeled"},
    "--minutes": {"type": float, "metavar": "M", "help": "fit the whole command into this time"},
    "--data": {"nargs": "+", "metavar": "PATH", "help": "files or directories (default: generated rooms)"},
    "--val": {"nargs": "+", "metavar": "PATH", "help": "held-out files or directories to score the run on"},
    "--split": {"metavar": "NAME", "help": "a benchmark's val, test, all or Area_N: the split to hold out"},
    "--out": {"metavar": "RUN", "help": "the run's directory (default: under runs/); repeating a command resumes it"},
    "--clicks": {"metavar": "FILE", "help": "a table of x, y, z, label (default: the files' own labels)"},
    "--polygons": {"metavar": "FILE", "help": "a GeoPackage, shapefile or GeoJSON file of labeled areas"},
    "--polygon-field": {"metavar": "NAME", "help": "the attribute that holds the class of each polygon"},
    "--pretrained": {"metavar": "RUN|none", "help": "the run whose encoder to start from (default: none)"},
    "--continue-from": {"metavar": "RUN", "help": "continue training from this run, after adding clicks"},
    "--votes": {"type": int, "metavar": "N", "help": "average N passes (default: 1)"},
    "--keep-classes": {
        "type": _parse_codes,
        "metavar": "2,9",
        "help": "existing classes that neither lose nor gain points",
    },
    "--reclassify": {"type": _parse_reclassify, "metavar": "CODES|all", "help": "the existing classes that may change"},
    "--min-confidence": {"type": float, "metavar": "P", "help": "leave points below this confidence unclassified"},
    "--confidence": {"action": "store_true", "help": "add a confidence field"},
    "--height": {"action": "store_true", "help": "add the field HeightAboveGround"},
}
READ_FLAGS = ("--label-field", "--units", "--columns")
CONFIG_FLAGS = ("--recipe", "--config", "--set", "--seed", "--device", *READ_FLAGS)
LEARNING_FLAGS = ("--classes", "--minutes", *CONFIG_FLAGS)
DATA_FLAGS = ("--data", "--val", "--split")
PREDICTION_FLAGS = ("run", "paths", "--votes", "--device", *READ_FLAGS)
EXISTING_CLASS_FLAGS = ("--keep-classes", "--reclassify")
OUTPUT_FLAGS = (*EXISTING_CLASS_FLAGS, "--min-confidence", "--confidence", "--height", "--overwrite")
