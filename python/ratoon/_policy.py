"""Robot policies. NumPy is imported only by a call that needs it."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self, Unpack

from ratoon import _native
from ratoon._errors import InputError
from ratoon._options import InferOptions, Path, PolicyOptions, known


class Policy:
    """A Pi or GR00T model, from a robot's raw observations to its actions. Threads may share one."""

    _policy: _native.Policy
    _keys_read: frozenset[str]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("Policy.from_pretrained makes a policy")

    @classmethod
    def from_pretrained(cls, model: Path, **options: Unpack[PolicyOptions]) -> Self:
        """Loads a LeRobot, openpi or GR00T folder, or a Hugging Face id."""
        given = known(options, PolicyOptions)
        self = cls.__new__(cls)
        self._policy = _native.Policy.load(
            model,
            _native.PolicyOptions(given),
            _native.EngineOptions(given),
            _native.CheckpointOptions(given),
        )
        self._keys_read = frozenset(
            [*self.cameras, *self.state_parts, "prompt", "task", "noise_seed", *InferOptions.__annotations__]
        )
        for warning in self._policy.warnings():
            warnings.warn(warning, stacklevel=2)
        return self

    def infer(self, observation: Mapping[str, Any], **options: Unpack[InferOptions]) -> dict[str, Any]:
        """Returns {"actions": an array of chunk_length rows of action_size, all finite}.

        The observation has the keys of a request to the server. A keyword replaces the key of its name.
        """
        import numpy as np

        if not isinstance(observation, Mapping):
            raise TypeError(f"observation must be a dict, not {type(observation).__name__}")
        values: dict[str, object] = {}
        for key, value in flattened(observation):
            if key in values:
                raise InputError(f"{key}: is given twice, once within a nested dict")
            values[key] = value
        for key, value in known(options, InferOptions).items():
            if value is not None:
                values["noise_seed" if key == "seed" else key] = value

        request = {}
        for key, value in values.items():
            try:
                request[key] = packed(value)
            except (TypeError, ValueError, RuntimeError) as error:
                if key in self._keys_read:
                    raise InputError(f"{key}: cannot be read as an array: {error}") from error
        actions, warning = self._policy.infer(request)
        if warning:
            warnings.warn(warning, stacklevel=2)
        return {"actions": np.array(actions, dtype=np.float64)}

    def reset(self) -> None:
        """openpi's runtime calls this between episodes. A policy keeps nothing from one call to the next."""

    @property
    def cameras(self) -> dict[str, bool]:
        """Whether each is required, by its key in an observation, with "/" between those of nested dicts."""
        return self._policy.cameras()

    @property
    def state_parts(self) -> dict[str, int]:
        """The keys of the state in an observation, and the length of each."""
        return self._policy.state_parts()

    @property
    def state_size(self) -> int:
        return self._policy.state_size()

    @property
    def action_parts(self) -> dict[str, int]:
        """The length of each group of an action's columns, in order. Pi has one, "actions"."""
        return self._policy.action_parts()

    @property
    def action_size(self) -> int:
        return self._policy.action_size()

    @property
    def chunk_length(self) -> int:
        return self._policy.chunk_length()

    @property
    def noise_size(self) -> int:
        """The model's own width of an action, to which every robot's is padded."""
        return self._policy.noise_size()

    @property
    def noise_length(self) -> int:
        """The rows that the model draws. GR00T may keep fewer for its chunk."""
        return self._policy.noise_length()


def flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """None counts as absent."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def packed(value: object) -> bytes | tuple[str, tuple[int, ...], bytes]:
    """A copy, since a camera's thread may write to its frame once the GIL is released."""
    import numpy as np

    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return bytes(value)
    array = np.asarray(value)
    return array.dtype.str, array.shape, array.tobytes()
