"""Probabilities against Transformers."""

import json
import shutil
import subprocess

import pytest
from checkpoints import GEMMA3, HYBRID, seeded_checkpoint
from reference import QUESTIONS, assert_matches, decide, load, log_probabilities, require_device

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
MODELS = {
    "llama": {"family": "llama", "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "llama3": {
        "family": "llama",
        "rope_parameters": LLAMA3,
        "tie_word_embeddings": True,
        "stored": "float16",
    },
    "linear_rope": {"family": "llama", "rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    "qwen2": {"family": "qwen2", "stored": "bfloat16", "shard": "100KB", "rms_norm_eps": 1e-3},
    "qwen3": {"family": "qwen3", "head_dim": 48, "num_key_value_heads": 1, "tie_word_embeddings": True},
    "qwen3_5": HYBRID,
    "gemma3": GEMMA3 | {"rms_norm_eps": 1e-3},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: seeded_checkpoint(tmp_path_factory.mktemp(name), **model) for name, model in MODELS.items()}


def edited(model, folder, edit):
    copy = shutil.copytree(model, folder / "edited")
    config = json.loads((copy / "config.json").read_text())
    edit(config)
    (copy / "config.json").write_text(json.dumps(config))
    return copy


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", MODELS)
def test_seeded_checkpoints(ratoon, models, tmp_path, name, device):
    require_device(ratoon, device)
    reference = load(models[name])
    for flags in (["--answer-encoding", "letters"], ["--answer-encoding", "labels", "--label-mass"]):
        assert_matches(
            decide(ratoon, models[name], tmp_path, "--dtype", "float32", *flags, device=device), reference
        )


@pytest.mark.parametrize("limit", ["avx2", "portable"])
def test_each_instruction_set(ratoon, models, tmp_path, limit):
    env = {"RATOON_CPU": limit}
    assert "avx512" not in ratoon("info", env=env).stdout
    for name in ("llama3", "qwen2", "qwen3_5"):
        result = decide(ratoon, models[name], tmp_path, env=env)
        assert_matches(result, load(models[name]))
        alone = decide(ratoon, models[name], tmp_path, "--mode", "independent", "--threads", "1", env=env)
        assert alone["answers"] == result["answers"]


def test_the_portable_path_is_other_code(ratoon, models, tmp_path):
    if "portable" in ratoon("info").stdout:
        pytest.skip("this processor has no other path")
    # It has no fused multiply-add, so it rounds differently.
    portable = decide(ratoon, models["qwen2"], tmp_path, env={"RATOON_CPU": "portable"})
    assert portable["answers"] != decide(ratoon, models["qwen2"], tmp_path)["answers"]


def test_a_backend_written_against_the_public_headers(build, models):
    result = json.loads(subprocess.check_output([build / "own_attention_example", models["qwen3"]]))
    assert result["metadata"]["attention"] == "custom"
    assert_matches(result, load(models["qwen3"]))


def test_a_real_checkpoint(ratoon, real_checkpoint, tmp_path):
    reference = load(real_checkpoint)
    result = decide(ratoon, real_checkpoint, tmp_path, "--label-mass")
    assert_matches(result, reference)
    assert_matches(decide(ratoon, real_checkpoint, tmp_path, "--answer-encoding", "labels"), reference)

    for flags in (
        ["--mode", "independent"],
        ["--shared-attention", "off", "--threads", "3"],
        ["--fused-kernels", "none"],
    ):
        assert (
            decide(ratoon, real_checkpoint, tmp_path, "--label-mass", *flags)["answers"] == result["answers"]
        )
    backwards = dict(reversed(QUESTIONS.items()))
    assert (
        decide(ratoon, real_checkpoint, tmp_path, "--label-mass", questions=backwards)["answers"]
        == result["answers"]
    )


@pytest.mark.parametrize("type_key", ["rope_type", "type"])
def test_the_older_spelling_of_rope(ratoon, models, tmp_path, type_key):
    def respell(config):
        rope = config.pop("rope_parameters")
        config["rope_theta"] = rope.pop("rope_theta")
        rope[type_key] = rope.pop("rope_type")
        config["rope_scaling"] = rope

    older = edited(models["llama3"], tmp_path, respell)
    assert decide(ratoon, older, tmp_path)["answers"] == decide(ratoon, models["llama3"], tmp_path)["answers"]


def test_a_stored_head_wins_over_a_config_that_ties_it(ratoon, models, tmp_path):
    mistaken = edited(models["llama"], tmp_path, lambda config: config.update(tie_word_embeddings=True))
    assert_matches(decide(ratoon, mistaken, tmp_path), load(mistaken))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"model_type": "mamba"},
            "model_type must be a supported architecture: gemma3, llama, qwen2, qwen3 or qwen3_5, not",
        ),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "architectures must name a language model"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config.quant_method must be"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "96"}, "hidden_size must be a whole number"),
        ({"hidden_size": 2}, "hidden_size must give each head"),
        ({"num_key_value_heads": 3}, "num_key_value_heads must divide num_attention_heads, not 3"),
        ({"rms_norm_eps": -1}, "rms_norm_eps must be a positive number"),
        ({"hidden_act": "gelu"}, "hidden_act must be silu"),
        ({"use_sliding_window": True}, "use_sliding_window must be false"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_scaling.type must be a supported kind of RoPE"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope_parameters.factor is missing"),
    ],
)
def test_a_config_that_cannot_be_computed_is_refused(ratoon, models, tmp_path, change, words):
    model = edited(models["qwen2"], tmp_path, lambda config: config.update(change))
    run = ratoon("bench", "0+1", "--model", model, "--device", "cpu")
    assert run.returncode == 2
    assert f"config.json: {words}" in run.stderr


def test_a_config_that_leaves_out_tensors_is_refused(ratoon, models, tmp_path):
    for name, change, tensor in [
        ("qwen2", {"num_hidden_layers": 2}, "layers.2.input_layernorm"),
        ("llama", {"attention_bias": False}, "q_proj.bias"),
        ("qwen3", {"model_type": "llama"}, "q_norm"),
    ]:
        model = edited(models[name], tmp_path / name, lambda config, change=change: config.update(change))
        run = ratoon("bench", "0+1", "--model", model, "--device", "cpu")
        assert run.returncode == 2
        assert tensor in run.stderr


FULL_SIZE = {
    "Qwen2.5-1.5B": {
        "vocab_size": 151936,
        "hidden_size": 1536,
        "intermediate_size": 8960,
        "num_hidden_layers": 28,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
    },
    "Gemma 3 4B": GEMMA3
    | {
        "vocab_size": 262208,
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 128,  # of 1,024, so that these prompts pass it
    },
    "four layers of Qwen3.6-27B": HYBRID
    | {
        "vocab_size": 248320,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "tie_word_embeddings": True,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    },
}


@pytest.mark.parametrize("shape", FULL_SIZE)
def test_16_bit_error_at_full_size_is_within_twice_that_of_transformers(ratoon, tmp_path, shape):
    require_device(ratoon, "cuda")
    import torch

    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    model = seeded_checkpoint(tmp_path / "model", stored="bfloat16", device="cuda", **FULL_SIZE[shape])
    options = {f"option {i}": "x" for i in range(26)}
    questions = {
        f"q{i}": {"type": "choice", "instructions": f"Which is number {7**i}?", "criteria": options}
        for i in range(12)
    }
    exact = load(model, device="cuda")

    def centred(rows):
        return torch.cat([row - row.mean() for row in rows])

    for dtype in ("bfloat16", "float16"):
        result = decide(ratoon, model, tmp_path, "--dtype", dtype, questions=questions, device="cuda")
        assert result["metadata"]["attention"] == "tensor_core"
        # Warming up times the products' kernels, and may choose others.
        for flag in ("--warmup", "--no-cuda-graphs"):
            again = decide(
                ratoon, model, tmp_path, "--dtype", dtype, flag, questions=questions, device="cuda"
            )
            assert again["answers"] == result["answers"]
        prompts = result["metadata"]["prompts"].values()
        wanted = centred([log_probabilities(exact, prompt) for prompt in prompts])
        narrow = load(model, dtype, "cuda")
        theirs = centred([log_probabilities(narrow, prompt) for prompt in prompts]) - wanted
        answers = [list(answer["probabilities"].values()) for answer in result["answers"].values()]
        ours = centred(torch.tensor(answers, dtype=torch.float64).log()) - wanted
        print(
            dtype,
            {
                who: (e.square().mean().sqrt().item(), e.abs().max().item())
                for who, e in [("ours", ours), ("theirs", theirs)]
            },
        )
        assert ours.norm() <= 2 * theirs.norm()
        assert ours.abs().max() <= 2 * theirs.abs().max()
