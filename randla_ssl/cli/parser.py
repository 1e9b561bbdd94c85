"""The commands and their flags. A flag that is not given is not passed, so each default is defined by its function."""

import argparse
from collections.abc import Callable
from typing import Any

from randla_ssl import __version__
from randla_ssl.cli import flags

TRAINING_COMMANDS = ("pretrain", "train-weak", "train-semi", "classify", "reproduce")

# Adds a command, given its name, its summary and its shared flags. It returns a function that adds one more flag.
type AddCommand = Callable[..., Callable[..., None]]


class _StoreOneOrMany(argparse.Action):
    """Stores a single argument as itself, and several as a list."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, values[0] if len(values) == 1 else values)


def create_parser() -> argparse.ArgumentParser:
    """Define the command line.

    Returns:
        A parser whose result has `command`, and a keyword of that command's function for each flag that is given.
    """
    parser = argparse.ArgumentParser(
        prog="randla-ssl", description="Classify point clouds from few labels with RandLA-Net."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, *shared_flags: str) -> Callable[..., None]:
        command = subparsers.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)

        def add_flag(flag: str, **keywords: Any) -> None:
            command.add_argument(flag, **flags.SHARED_FLAGS.get(flag, {}) | keywords)

        for flag in shared_flags:
            add_flag(flag)
        return add_flag

    _add_labeling_commands(add_command)
    _add_training_commands(add_command)
    _add_prediction_commands(add_command)
    _add_delivery_commands(add_command)
    _add_file_commands(add_command)
    return parser


def _add_labeling_commands(add_command: AddCommand) -> None:
    shared_flags: tuple[str, ...] = (
        "--clicks",
        "--polygons",
        "--polygon-field",
        *flags.OUTPUT_FLAGS,
        *flags.LEARNING_FLAGS,
        "--continue-from",
    )
    add_flag = add_command("classify", "classify a scan from a few clicks, or an airborne one from none", *shared_flags)
    add_flag("file", action=_StoreOneOrMany, **flags.SHARED_FLAGS["paths"])
    add_flag("--pretrained", metavar="RUN|none|auto", help="where the weights start (default: auto, a built-in model)")
    add_flag("--out", required=True, metavar="PATH", help="the classified copy, or a directory for several inputs")
    add_flag("--save", metavar="RUN", help="keep the trained run, to apply it to other files")

    shared_flags = (*flags.EXISTING_CLASS_FLAGS, "--overwrite", *flags.CONFIG_FLAGS)
    add_flag = add_command("label", "view, correct and export a classification in the browser", *shared_flags)
    add_flag("file", metavar="PATH", help="a file, or a directory of tiles")
    add_flag("--run", metavar="RUN", help="start with this model")
    add_flag("--port", type=int, metavar="N", help="default: the first free port from 8080")
    add_flag("--folder", metavar="DIR", help="the labeling directory (default: beside the file)")
    add_flag("--out", metavar="PATH", help="where the page exports to (default: in the labeling directory)")
    add_flag("--no-browser", dest="browser", action="store_false", help="only print the address")

    shared_flags = (*flags.PREDICTION_FLAGS, "--seed", "--overwrite")
    add_flag = add_command("suggest", "list the points that are most useful to label", *shared_flags)
    add_flag("--count", type=int, metavar="N", help="number of points (default: 15)")
    add_flag("--out", required=True, metavar="FILE", help="a CSV file of x, y, z, predicted")


def _add_training_commands(add_command: AddCommand) -> None:
    shared_flags = (*flags.DATA_FLAGS, "--out", *flags.LEARNING_FLAGS)
    add_command("pretrain", "pretrain an encoder by colorization, without labels", *shared_flags)

    summary = "train from a few labeled points in each scene"
    add_flag = add_command("train-weak", summary, *shared_flags, "--clicks", "--continue-from")
    add_flag("--setting", help="given (the default with --data), or hide all labels but 1pt, spt or N%%")
    add_flag("--pretrained", help="the run whose encoder to start from (default: pretrain on the same data)")

    summary = "train from a few labeled scenes and many unlabeled ones"
    add_flag = add_command("train-semi", summary, *shared_flags, "--pretrained")
    add_flag("--ratio", type=float, metavar="R", help="hide the labels of all but this fraction of the scenes")
    add_flag("--unlabeled", nargs="+", metavar="PATH", help="further files or directories, whose labels are not read")
    baselines = "supervised, pseudo-labels, pi-model, mean-teacher"
    add_flag("--method", type=str.lower, help=f"superpoint (the default), or a baseline: {baselines}")

    summary = "run one of the papers' tables, by default with --recipe paper"
    add_flag = add_command("reproduce", summary, *flags.DATA_FLAGS, *flags.LEARNING_FLAGS)
    add_flag("table", metavar="TABLE", help="weak, weak-ablation, six-fold, semi, semi-ablation or t-plo")
    add_flag("--out", metavar="DIR", help="the directory for the Markdown and CSV (default: runs/tables/)")
    add_flag("--pretrain-data", nargs="+", metavar="PATH", help="default: the training scenes")
    add_flag("--only", nargs="+", metavar="WORD", help="select the rows and columns with one of these words")
    add_flag("--estimate", action="store_true", help="stop after estimating the time")


def _add_prediction_commands(add_command: AddCommand) -> None:
    split_help = "a benchmark's val, test, all or Area_N: the split to use"
    summary = "write a classified copy of each file"
    add_flag = add_command("predict", summary, *flags.PREDICTION_FLAGS, *flags.OUTPUT_FLAGS)
    add_flag("--split", help=split_help)
    add_flag("--out", required=True, metavar="PATH", help="a file, or a directory for several inputs")
    add_flag("--view", action="store_true", help="show the result (needs the open3d extra)")
    add_flag("--scheduler", metavar="ADDRESS", help="distribute the files over a Dask cluster")

    add_flag = add_command("evaluate", "score a run on labeled files", *flags.PREDICTION_FLAGS, "--json")
    add_flag("--split", help=split_help)

    add_flag = add_command("export", "write a run as a model that loads without this package", "run")
    add_flag("--format", type=str.lower, metavar="saved-model|onnx", help="default: saved-model")
    add_flag("--out", required=True, metavar="DIR", help="a new or empty directory")


def _add_delivery_commands(add_command: AddCommand) -> None:
    summary = "score classified files against a reference, or rank them by confidence"
    add_flag = add_command("compare", summary, *flags.READ_FLAGS, "--overwrite", "--json")
    add_flag("predicted", metavar="PREDICTED", help="the delivered file or directory")
    add_flag("reference", nargs="?", metavar="REFERENCE", help="the same points with their true classes")
    add_flag("--classes", help="the class codes to score (default: those of the reference)")
    add_flag("--report", metavar="FILE.html", help="write a report that maps the errors, or the low confidence")

    summary = "write the ground points of classified files as one GeoTIFF"
    add_flag = add_command("terrain", summary, "paths", *flags.READ_FLAGS, "--overwrite")
    add_flag("--out", required=True, metavar="FILE.tif", help="the terrain model")
    add_flag("--resolution", type=float, metavar="METERS", help="the side of a cell (default: 0.5)")


def _add_file_commands(add_command: AddCommand) -> None:
    summary = "write a copy of a file with its superpoints and edges"
    add_flag = add_command("superpoints", summary, "file", "--recipe", *flags.READ_FLAGS, "--overwrite", "--json")
    add_flag("--out", required=True, metavar="FILE", help="the copy")
    add_flag("--classes", help="the class codes that purity is measured on")

    add_command("models", "describe the built-in models", "--json")

    add_command("info", "describe a file", "file", *flags.READ_FLAGS, "--json")

    add_flag = add_command("convert", "write a file in another format", "file", *flags.READ_FLAGS, "--overwrite")
    add_flag("out", metavar="OUT")
