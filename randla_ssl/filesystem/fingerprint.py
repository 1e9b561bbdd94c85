"""Hashes that name stored files after what determines their contents."""

import hashlib
import json
from typing import Any


def compute_fingerprint(value: Any) -> str:
    """Hash a value. Runs store these hashes, so the result for a given value must never change.

    Args:
        value: Anything that `json.dumps` accepts. The order of a dict's keys does not matter.

    Returns:
        24 hexadecimal digits.
    """
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
