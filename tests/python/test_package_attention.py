"""The attention backend, called from PyTorch."""

import ctypes

import pytest
import torch
from decide_fixtures import EXAMPLES
from package_fixtures import python
from ratoon import AttentionSpec, InputError, make_attention_backend

SHAPE = {
    "num_layers": 2,
    "num_q_heads": 8,
    "num_kv_heads": 2,
    "head_dim": 64,
    "max_q_seq": 40,
    "max_kv_seq": 300,
}
Q_SEQ, KV_SEQ, STATE_NK = 33, 257, 200
# A rounding of the output, which is below 1, and one of the probabilities.
TOLERANCE = {"float32": 1e-5, "float16": 2 * 2**-11, "bfloat16": 2 * 2**-8}
MASKS = {
    "full": ({}, lambda query, key: key >= 0),
    "causal": ({"causal": True}, lambda query, key: key <= query),
    "window": (
        {"sliding_window": 50, "window_right": 3},
        lambda query, key: (key >= query - 50) & (key <= query + 3),
    ),
    "state": (
        {"extra": {"kernel": "state_masked"}},
        lambda query, key: (query > KV_SEQ - Q_SEQ) | (key < STATE_NK),
    ),
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


class Site:
    """One site, whose slots are PyTorch's tensors."""

    def __init__(self, device, dtype, mask):
        fields, self.sees = MASKS[mask]
        self.dtype = dtype
        shapes = {"Q": (40, 8), "K": (300, 2), "V": (300, 2), "O": (40, 8)}
        self.layers = [
            {
                name: torch.empty(3, *shape, 64, device=device, dtype=getattr(torch, dtype))
                for name, shape in shapes.items()
            }
            for _ in range(2)
        ]
        self.addresses = [{name: slot.data_ptr() for name, slot in layer.items()} for layer in self.layers]
        spec = AttentionSpec().add_site("site", **SHAPE, batch_axis=3, scale=0.1, **fields)
        self.backend = make_attention_backend(
            spec, device=device, dtype=dtype, slots={"site": self.addresses}
        )

    def fill(self, seed):
        torch.manual_seed(seed)
        for layer in self.layers:
            for slot in layer.values():
                slot.normal_()

    def run(self, stream=0):
        return [
            self.backend.run("site", layer, Q_SEQ, kv_seq=KV_SEQ, stream=stream, state_nk=STATE_NK)
            for layer in range(2)
        ]

    def check(self):
        mask = self.sees(torch.arange(KV_SEQ - Q_SEQ, KV_SEQ)[:, None], torch.arange(KV_SEQ)[None])
        for index, layer in enumerate(self.layers):
            q, k, v, out = (
                slot[:, :rows].cpu().double().transpose(1, 2)
                for slot, rows in zip(layer.values(), (Q_SEQ, KV_SEQ, KV_SEQ, Q_SEQ), strict=True)
            )
            wanted = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask, scale=0.1, enable_gqa=True
            )
            torch.testing.assert_close(out, wanted, rtol=0, atol=TOLERANCE[self.dtype])
            assert self.backend.get_slot_ptrs("site", index) == self.addresses[index]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_it_matches_pytorch(device, dtype, mask):
    site = Site(device, dtype, mask)
    site.fill(0)
    assert site.run() == [layer["O"] for layer in site.addresses]
    site.check()


@needs_gpu
@pytest.mark.parametrize("mask", MASKS)
def test_pytorchs_graph_replays_it_on_the_same_addresses(mask):
    site = Site("cuda", "bfloat16", mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = site.run(torch.cuda.current_stream().cuda_stream)
    assert outputs == [layer["O"] for layer in site.addresses]
    for seed in range(3):
        site.fill(seed)
        graph.replay()
        site.check()


def test_slots_of_the_backends_own():
    spec = AttentionSpec().add_site("a", num_layers=1, num_q_heads=2, num_kv_heads=1, head_dim=8, max_q_seq=1)
    backend = make_attention_backend(spec)
    spec.sites["a"].head_dim = 16
    assert (backend.sites(), backend.head_dim("a"), backend.num_q_heads("a"), backend.num_kv_heads("a")) == (
        ("a",),
        8,
        2,
        1,
    )
    slots = backend.get_slot_ptrs("a", 0)
    for name, count in [("Q", 16), ("K", 8), ("V", 8)]:
        (ctypes.c_float * count).from_address(slots[name])[:] = range(count)
    assert (ctypes.c_float * 16).from_address(backend.run("a", 0, 1))[:] == [*range(8)] * 2


def test_bad_input_is_named():
    spec = AttentionSpec().add_site("a", **SHAPE)
    backend = make_attention_backend(spec)
    for call, error, message in [
        (lambda: spec.add_site("a", **SHAPE), ValueError, "already a site named 'a'"),
        (lambda: spec.add_site("b", **SHAPE | {"num_kv_heads": 3}), ValueError, "num_kv_heads"),
        (lambda: spec.add_site("b", **SHAPE | {"head_dim": "64"}), TypeError, "head_dim must be an integer"),
        (lambda: spec.site("b"), KeyError, r"there are \['a'\]"),
        (lambda: backend.run("b", 0, 1), KeyError, "no site is named 'b'"),
        (lambda: backend.run("a", 2, 1), InputError, "layer"),
        (lambda: backend.run("a", 0, 41), InputError, "q_seq"),
        (lambda: backend.run("a", 0, 1, stream=object()), TypeError, "stream must be an integer"),
        (
            lambda: make_attention_backend(spec, slots={"a": [{"q": 16}] * 2}),
            InputError,
            "Q, K, V and O, not 'q'",
        ),
        (lambda: make_attention_backend(spec, slots={"a": [{"Q": torch.ones(1)}]}), TypeError, "integer"),
        (lambda: make_attention_backend(spec, slots={"a": [{"Q": 16}] * 2}), InputError, '"a"'),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_example():
    printed = python(EXAMPLES / "torch_attention.py")
    assert float(printed.stdout.split()[-1]) <= TOLERANCE["bfloat16"], printed.stderr
