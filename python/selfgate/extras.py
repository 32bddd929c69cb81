"""One clear line for a framework that is not installed."""

from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            message = f"this needs {module}: pip install 'selfgate[{extra}]'"
            raise ModuleNotFoundError(message, name=module)
