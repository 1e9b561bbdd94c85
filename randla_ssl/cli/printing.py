"""Print each command's result on standard output."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# A row is never wrapped or truncated, so that other programs can read the output.
UNLIMITED_WIDTH = 1_000_000
MAX_RANKED_FILES = 10
UNCLASSIFIED_CODES = {0, 1}
PRECISION_TITLE = "estimated precision (mean confidence)"


def print_result(command: str, result: Any, *, as_json: bool, has_clicks: bool) -> None:
    """Print what a command's function returned.

    Args:
        command: Name of the command.
        result: Its function's result.
        as_json: Whether to print the result as JSON.
        has_clicks: Whether the command was given a clicks file.
    """
    if as_json:
        print(json.dumps(result))
        return
    match command:
        case "evaluate":
            _print_scores(result)
        case "predict" | "classify" if isinstance(result, list):
            print(*result, sep="\n")
        case "classify":
            _print_classification(result, has_clicks=has_clicks)
        case "compare" if "miou" in result:
            _print_comparison(result)
        case "compare":
            _print_confidence(result)
        case "models":
            for card in result:
                _print_model_card(card)
        case "suggest":
            print(f"Wrote {len(result.predicted)} suggestions to {result.path}")
        case "reproduce":
            print(result.format_markdown(), *(f"Wrote {path}" for path in result.files), sep="\n")
        case "export" | "label" | "terrain":
            print(result)
        case "convert":
            for warning in result:
                print(warning, file=sys.stderr)
        case "info" | "superpoints":
            _print_table([(name, _format_value(value)) for name, value in result.items()], is_numeric=False)
        case _:
            print(f"Run: {result.path}")
            if result.scores:
                _print_scores(result.scores)


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {item}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _format_class(code: int, names: Mapping[int, str]) -> str:
    return f"{code} {names.get(code, '')}"


def _format_score(score: float | None, template: str = "{:.1f}") -> str:
    return "-" if score is None else template.format(score)


def _print_scores(scores: Mapping[str, Any]) -> None:
    rows = [("class", "points", "IoU")]
    for (code, iou), counts in zip(scores["iou"].items(), scores["confusion"], strict=True):
        point_count = sum(counts) + scores.get("unclassified", {}).get(code, 0)
        rows.append((_format_class(code, scores["names"]), f"{point_count:,}", _format_score(iou)))
    _print_table(rows, is_numeric=True)
    _print_mean_scores(scores, "which the run does not predict")


def _print_mean_scores(scores: Mapping[str, Any], unscored_reason: str) -> None:
    print(f"mIoU {scores['miou']:.1f}  mAcc {scores['macc']:.1f}  OA {scores['oa']:.1f}")
    for code, point_count in scores["unknown_classes"].items():
        print(f"Not scored: class {code} ({point_count:,} points), {unscored_reason}")


def _print_comparison(scores: Mapping[str, Any]) -> None:
    rows = [["class", "points", "precision", "recall", "F1", "IoU"]]
    for code, point_count in scores["points"].items():
        values = [_format_score(scores[key][code]) for key in ("precision", "recall", "f1", "iou")]
        rows.append([_format_class(code, scores["names"]), f"{point_count:,}", *values])
    _print_table(rows, is_numeric=True)
    _print_mean_scores(scores, "which --classes does not list")
    if scores["unlabeled_points"]:
        print(f"Not scored: {scores['unlabeled_points']:,} unlabeled, noise or withheld reference points")
    for code, point_count in scores["other_predictions"].items():
        print(f"Counted as errors: {point_count:,} points delivered as class {code}")
    if len(scores["files"]) > 1:
        _print_ranking(scores["files"], "wrong")


def _print_confidence(summary: Mapping[str, Any]) -> None:
    rows = [("class", "points", PRECISION_TITLE)]
    for code, point_count in summary["points"].items():
        precision = _format_score(summary["mean_confidence"][code], "{:.0f}%")
        rows.append((_format_class(code, summary["names"]), f"{point_count:,}", precision))
    _print_table(rows, is_numeric=True)
    _print_ranking(summary["files"], f"confidence under {summary['threshold']:g}")


def _print_ranking(files: Sequence[Mapping[str, Any]], flagged_title: str) -> None:
    rows = [("files to inspect", "points", flagged_title)]
    for file in files[:MAX_RANKED_FILES]:
        rows.append((file["file"], f"{file['points']:,}", f"{file['flagged_percent']:.1f}%"))
    print()
    _print_table(rows, is_numeric=True)
    if len(files) > MAX_RANKED_FILES:
        print(f"--json and --report list all {len(files):,} files")


def _print_classification(result: Any, *, has_clicks: bool) -> None:
    # This module imports NumPy, which `--help` does not need.
    from randla_ssl.inference import estimates

    totals = estimates.ConfidenceTotals()
    totals.add_points(result.codes, result.confidence)
    precision = totals.estimate_precision()
    # Unless these codes were labeled, they mark the points that were left unclassified, which have no precision.
    for code in UNCLASSIFIED_CODES - result.names.keys() - result.held_out.keys():
        precision.pop(code, None)
    recall = {code: estimates.format_recall_interval(*counts) for code, counts in result.held_out.items()}
    rows = [("class", "share", PRECISION_TITLE, "held-out recall (95% interval)")]
    for code, percentage in result.shares.items():
        precision_text = _format_score(precision.get(code), "{:.0f}%")
        rows.append((_format_class(code, result.names), f"{percentage:.1f}%", precision_text, recall.get(code) or "-"))
    _print_table(rows if any(recall.values()) else [row[:-1] for row in rows], is_numeric=True)
    interval = estimates.format_pooled_interval(result.held_out.values())
    if interval:
        print(f"Estimated accuracy on held-out clicks (95% interval): {interval}")
    elif has_clicks:
        print(
            f"No accuracy estimate: it needs {estimates.MIN_CLICK_COUNT} or more separate clicks, "
            "three or more in a class, in similar numbers per class."
        )
    print(result.changes)
    print(f"Wrote {result.path}; run: {result.run}" if result.run else f"Wrote {result.path}")


def _print_model_card(card: Mapping[str, Any]) -> None:
    rows = [(key, _format_value(card[key])) for key in ("name", "description", "classes", "license")]
    rows += [("training data", source) for source in card["training_data"]]
    rows += [(name, f"{score:.1f}") for name, score in card["scores"].items()]
    _print_table(rows, is_numeric=False)


def _print_table(rows: Sequence[Sequence[str]], *, is_numeric: bool) -> None:
    value_columns = [Column(justify="right" if is_numeric else "left") for _ in rows[0][1:]]
    table = Table.grid(Column(), *value_columns, padding=(0, 2))
    for row in rows:
        # Names come from users' files, so neither markup nor control characters may take effect.
        table.add_row(*(Text("".join(filter(str.isprintable, cell))) for cell in row))
    console = Console(width=UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    print(*map(str.rstrip, capture.get().splitlines()), sep="\n")
