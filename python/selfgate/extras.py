"""What comes before a framework is imported."""

import os
from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    """One clear line for a framework that is not installed."""
    for module in modules:
        if find_spec(module) is None:
            message = f"this needs {module}: pip install 'selfgate[{extra}]'"
            raise ModuleNotFoundError(message, name=module)


def keep_onnxruntime_offline() -> None:
    """It otherwise reports on the models that it loads to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
