"""Global settings."""

from typing import Any


def get_config() -> dict[str, Any]:
    return {"verbosity": 1, "nthread": 0}
