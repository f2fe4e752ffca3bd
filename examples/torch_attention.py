"""Ratoon's attention on PyTorch's tensors; on a GPU, inside PyTorch's own CUDA graph."""

import torch
from ratoon import AttentionSpec, make_attention_backend

device = "cuda" if torch.cuda.is_available() else "cpu"
spec = AttentionSpec().add_site(
    "decoder", num_layers=1, num_q_heads=8, num_kv_heads=1, head_dim=256, max_q_seq=10, max_kv_seq=600
)
q, k, v, out = (
    torch.randn(rows, heads, 256, device=device, dtype=torch.bfloat16)
    for rows, heads in [(10, 8), (600, 1), (600, 1), (10, 8)]
)
slots = {"decoder": [{"Q": q.data_ptr(), "K": k.data_ptr(), "V": v.data_ptr(), "O": out.data_ptr()}]}
attention = make_attention_backend(spec, device=device, dtype="bfloat16", slots=slots)

if device == "cuda":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        attention.run("decoder", 0, 10, kv_seq=600, stream=torch.cuda.current_stream().cuda_stream)
    graph.replay()
else:
    attention.run("decoder", 0, 10, kv_seq=600)

by_head = (tensor.transpose(0, 1) for tensor in (q, k, v))
expected = torch.nn.functional.scaled_dot_product_attention(*by_head, enable_gqa=True).transpose(0, 1)
print(f"largest difference from PyTorch: {(out - expected).abs().max():.1e}")
