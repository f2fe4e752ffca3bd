"""Ratoon on Ray: decisions as a Ray Data stage, and the server as Ray Serve replicas."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = ["application", "decide"]

if find_spec("ray") is None:
    raise ModuleNotFoundError("ratoon.ray needs Ray: pip install 'ratoon[ray]'", name="ray")

if TYPE_CHECKING:
    from ratoon.ray._application import application
    from ratoon.ray._decide import decide
else:
    # Every worker imports this package, and Ray Data and Ray Serve each take seconds to import.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"._{name}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
