"""The exact key: named parts, so that a miss can say which of them changed."""

import hashlib
import json
from collections.abc import Mapping


def digest_of(parts: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def entry_name(key: str) -> str:
    return f"{key}.program"
