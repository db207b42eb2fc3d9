"""Settings that apply to every call."""

from hornbeam.runtime.config import config_context, get_config, set_config

__all__ = ["config_context", "get_config", "set_config"]
