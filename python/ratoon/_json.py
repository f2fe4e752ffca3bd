import json
from collections.abc import Mapping, Sequence


def plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"expected a string, a list or a mapping, not {type(value).__name__}")


def to_json(**fields: object) -> str:
    """An object of the fields that are not None, for the library's readers, which check it."""
    return json.dumps({name: value for name, value in fields.items() if value is not None}, default=plain)
