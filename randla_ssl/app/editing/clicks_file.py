"""Keep a clicks file of the teaching labels beside the log, for `classify --clicks`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from randla_ssl.app.editing.state import State
from randla_ssl.app.index.blocks import IndexedFile
from randla_ssl.formats import write_clicks
from randla_ssl.formats.class_names import assign_class_codes


def write_clicks_file(path: Path, state: State, files: Sequence[IndexedFile]) -> None:
    """Write the labels of `state` that lie in `files`, in their units, or delete the file if there are none.

    The labels are names if reading the file gives each name its class's code. Otherwise they are codes.
    """
    scales = {file.id: file.source.meters_per_unit for file in files}
    class_positions = {code: position for position, code in enumerate(state.classes)}
    labels = [label for label in state.labels.values() if label.point.file_id in scales]
    labels.sort(key=lambda label: class_positions[label.code])
    if not labels:
        path.unlink(missing_ok=True)
        return
    xyz = np.array([label.point.xyz for label in labels]) / [scales[label.point.file_id] for label in labels]
    codes = [label.code for label in labels]
    names = [state.classes[code].name for code in codes]
    assigned_codes = assign_class_codes(names)
    write_clicks(path, xyz, names if [assigned_codes[name] for name in names] == codes else codes)
