"""The attention protocol, over addresses, so that it needs no tensor library."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ratoon import _native
from ratoon._errors import InputError
from ratoon._options import DType


@dataclass
class SiteSpec:
    """One shape of attention, which recurs in several layers.

    Q and the output are [batch_axis, max_q_seq, num_q_heads, head_dim], and K and V are
    [batch_axis, max_kv_seq, num_kv_heads, head_dim]. Masks align the last query with the last key.
    """

    num_layers: int
    num_q_heads: int
    num_kv_heads: int
    head_dim: int
    max_q_seq: int
    max_kv_seq: int | None = None
    batch_axis: int = 1
    sliding_window: int | None = None
    causal: bool = False
    extra: dict[str, Any] = field(default_factory=dict)
    window_right: int = 0
    scale: float | None = None
    kv_site: str | None = None
    share_q: bool = False

    def __post_init__(self) -> None:
        if self.max_kv_seq is None:
            self.max_kv_seq = self.max_q_seq


@dataclass
class AttentionSpec:
    """Every site of one model."""

    sites: dict[str, SiteSpec] = field(default_factory=dict)

    def add_site(self, name: str, **fields: Any) -> Self:
        """Takes the fields of a SiteSpec, and checks them."""
        if name in self.sites:
            raise InputError(f"there is already a site named {name!r}")
        added = {name: SiteSpec(**fields)}
        _native.check_sites(self.sites | added)
        self.sites |= added
        return self

    def site(self, name: str) -> SiteSpec:
        if name not in self.sites:
            raise KeyError(f"no site is named {name!r}; there are {list(self.sites)}")
        return self.sites[name]


class AttentionBackend:
    """Computes one model's attention, for one thread at a time. It must outlive graphs that captured it."""

    _spec: AttentionSpec
    _backend: _native.AttentionBackend

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("make_attention_backend makes a backend")

    def sites(self) -> tuple[str, ...]:
        return tuple(self._spec.sites)

    def head_dim(self, site: str) -> int:
        return self._spec.site(site).head_dim

    def num_q_heads(self, site: str) -> int:
        return self._spec.site(site).num_q_heads

    def num_kv_heads(self, site: str) -> int:
        return self._spec.site(site).num_kv_heads

    def get_slot_ptrs(self, site: str, layer_idx: int) -> dict[str, int]:
        """The addresses of "Q", "K", "V" and "O", which never change."""
        self._spec.site(site)
        return self._backend.get_slot_ptrs(site, layer_idx)

    def run(
        self,
        site: str,
        layer_idx: int,
        q_seq: int,
        *,
        kv_seq: int | None = None,
        stream: int = 0,
        state_nk: int | None = None,
    ) -> int:
        """Attends the first `q_seq` rows of Q over `kv_seq` rows of K and V. Returns the output's address.

        A GPU only queues the work, on `stream`. The CPU has finished when this returns.
        """
        self._spec.site(site)
        given = {
            "layer_idx": layer_idx,
            "q_seq": q_seq,
            "kv_seq": kv_seq,
            "stream": stream,
            "state_nk": state_nk,
        }
        return self._backend.run(site, given)


def make_attention_backend(
    spec: AttentionSpec,
    *,
    device: str = "cpu",
    dtype: DType = "float32",
    threads: int = 0,
    slots: Mapping[str, Sequence[Mapping[str, int]]] | None = None,
) -> AttentionBackend:
    """Ratoon's own backend for a device.

    `slots` gives, by site and layer, the addresses of memory that the caller owns and keeps alive. The
    backend allocates for the other sites.
    """
    if not isinstance(spec, AttentionSpec):
        raise TypeError(f"spec must be an AttentionSpec, not {type(spec).__name__}")
    backend = AttentionBackend.__new__(AttentionBackend)
    backend._spec = copy.deepcopy(spec)
    options = {"device": device, "dtype": dtype, "threads": threads}
    backend._backend = _native.AttentionBackend.make(spec.sites, options, dict(slots or {}))
    return backend
