"""JSON from files that nobody has checked."""

import json
from typing import Any

from ..._base._limits import LIMITS, past_limit

_CONTAINERS = (dict, list)


def parse_json(data: bytes) -> Any:
    """Raises ValueError for invalid JSON or too deep a nesting. From bytes, `json` takes a BOM and UTF-16."""
    try:
        value = json.loads(data)
    except RecursionError:
        raise ValueError(f"its nesting is {past_limit('nesting')}") from None
    level, most = [value], LIMITS["nesting"] - 1  # The item is a level too.
    for _ in range(most if data.count(b"[") + data.count(b"{") > most else 0):
        groups = (each.values() if type(each) is dict else each for each in level if type(each) in _CONTAINERS)
        if not (level := [each for group in groups for each in group if type(each) in _CONTAINERS]):
            return value
    if level[0] is not value:
        raise ValueError(f"its nesting is {past_limit('nesting')}")
    return value
