"""Quantised checkpoints and `--weights`."""

import json
import math
import runpy
import shutil

import pytest
from checkpoints import HYBRID, seeded_checkpoint
from mock_hub import MODEL, MockHub
from quantised_checkpoints import (
    fp8,
    modelopt_blocks,
    modelopt_nvfp4,
    modelopt_rows,
    modelopt_tensor,
    packed_nvfp4,
    plain,
    quantise,
    qwen_blocks,
    read_tensors,
    write_checkpoint,
    write_with_compressed_tensors,
)
from reference import CONTEXT, assert_matches, decide, load, log_probabilities, require_device
from reply_fixtures import Speaker

pytest_plugins = ["reply_fixtures"]

# Blocks of 128 divide none of these widths, and the vocabulary is odd.
WIDE = {"hidden_size": 192, "intermediate_size": 272}
MODELS = {
    "dense": WIDE | {"family": "qwen2", "num_hidden_layers": 2},
    "hybrid": WIDE | HYBRID | {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
    "tied": {"family": "qwen3", "head_dim": 48, "num_hidden_layers": 2, "tie_word_embeddings": True},
}
QWEN = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [128, 128]}
MIXED = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}
NVIDIA = {"mlp|lm_head": modelopt_nvfp4, "_proj(_qkv|_z)?.weight": modelopt_tensor}
STORED = {
    "qwen-dense": ("dense", QWEN, {"_proj": qwen_blocks}),
    "qwen-hybrid": ("hybrid", QWEN, {"in_proj_[ab]": plain, "_proj|lm_head": qwen_blocks}),
    "low-blocks": ("hybrid", QWEN | {"weight_block_size": [24.0, 128]}, {"_proj|lm_head": fp8(24, 128)}),
    "nvidia-dense": ("dense", MIXED, NVIDIA),
    "nvidia-hybrid": ("hybrid", MIXED, NVIDIA),
    "nvfp4-everywhere": ("hybrid", None, {"": packed_nvfp4}),
    "tied-with-odd-inputs": ("tied", None, {"": modelopt_rows}),
    "mixed-products-dense": (
        "dense",
        MIXED,
        {"q_proj|up": modelopt_blocks, "k_proj": packed_nvfp4, "v_proj": plain, "_proj|head": modelopt_rows},
    ),
    "mixed-products-hybrid": (
        "hybrid",
        MIXED,
        {"q_proj|_z|gate": modelopt_nvfp4, "k_proj|up": modelopt_tensor, "v_proj|qkv": qwen_blocks},
    ),
}
EXACT = ["--dtype", "float32", "--exact-activations", "--answer-encoding", "labels", "--label-mass"]
MODES = ["fp8", "int8", "nvfp4"]
UP = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request, ratoon):
    require_device(ratoon, request.param)
    return request.param


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: seeded_checkpoint(tmp_path_factory.mktemp(name), **model) for name, model in MODELS.items()}


def refusal(ratoon, model, env=None):
    run = ratoon("bench", "0+1", "--model", model, "--device", "cpu", env=env)
    assert (run.returncode, run.stdout) == (2, ""), run.stderr
    return run.stderr


@pytest.mark.parametrize("name", STORED)
def test_a_stored_checkpoint_matches_its_dequantised_twin(ratoon, models, tmp_path, name, device):
    base, config, layouts = STORED[name]
    stored, twin = quantise(read_tensors(models[base]), layouts)
    model = write_checkpoint(models[base], tmp_path / "stored", stored, quantization_config=config)
    reference = load(write_checkpoint(models[base], tmp_path / "twin", twin))
    assert_matches(decide(ratoon, model, tmp_path, *EXACT, device=device), reference)


@pytest.mark.parametrize("name", ["qwen-hybrid", "nvidia-dense", "mixed-products-hybrid"])
def test_in_bfloat16_it_errs_no_more_than_twice_as_much_as_its_twin(ratoon, models, tmp_path, name, device):
    import torch

    base, config, layouts = STORED[name]
    stored, twin = quantise(read_tensors(models[base]), layouts)
    model = write_checkpoint(models[base], tmp_path / "stored", stored, quantization_config=config)
    twin = write_checkpoint(models[base], tmp_path / "twin", twin)
    question = {"type": "choice", "criteria": {f"option {i}": "x" for i in range(26)}}
    questions = {f"q{i}": question | {"instructions": f"Which is number {7**i}?"} for i in range(4)}

    def centred(rows):
        return torch.cat([row - row.mean() for row in rows])

    for path in ([], ["--portable-kernels"]) if device == "cuda" else ([],):
        flags = "--dtype", "bfloat16", "--exact-activations", *path
        result = decide(ratoon, model, tmp_path, *flags, questions=questions, device=device)
        wanted, theirs = (
            centred(
                [log_probabilities(reference, prompt) for prompt in result["metadata"]["prompts"].values()]
            )
            for reference in (load(twin), load(twin, "bfloat16"))
        )
        answers = [list(answer["probabilities"].values()) for answer in result["answers"].values()]
        ours = centred(torch.tensor(answers, dtype=torch.float64).log())
        assert (ours - wanted).norm() <= 2 * (theirs - wanted).norm()


@pytest.mark.parametrize(
    ("base", "groups"),
    [
        ("dense", {"NVFP4": ["Linear"]}),
        ("dense", {"FP8_BLOCK": ["Linear"]}),
        ("hybrid", {"FP8": ["re:.*self_attn.*_proj"], "FP8_DYNAMIC": ["Linear"], "NVFP4A16": ["re:.*mlp"]}),
    ],
)
def test_files_written_by_compressed_tensors(ratoon, models, tmp_path, base, groups, device):
    pytest.importorskip("compressed_tensors")
    twin = write_with_compressed_tensors(models[base], tmp_path / "model", groups)
    assert_matches(decide(ratoon, tmp_path / "model", tmp_path, *EXACT, device=device), twin)


@pytest.mark.parametrize(
    ("preset", "config_words", "tensor_words"),
    [
        ("W4A16", "pack-quantized", "pack-quantized"),
        ("W8A8", "int-quantized", "is I8"),
        ("MXFP4A16", "mxfp4", "MXFP4"),
        ("MXFP8", "mxfp8", "MXFP8"),
    ],
)
def test_other_schemes_of_compressed_tensors_are_refused(
    ratoon, tmp_path, preset, config_words, tensor_words
):
    pytest.importorskip("compressed_tensors")
    source = seeded_checkpoint(tmp_path / "source", hidden_size=128, num_hidden_layers=1)
    model = tmp_path / "model"
    write_with_compressed_tensors(source, model, {preset: ["re:.*q_proj"]})
    assert f'not "{config_words}' in refusal(ratoon, model)
    shutil.copy(source / "config.json", model)
    assert tensor_words in refusal(ratoon, model)


def test_stored_weights_stay_packed(ratoon, models, tmp_path):
    def weight_bytes(name, layout):
        stored, _ = quantise(read_tensors(models["dense"]), {"_proj|lm_head": layout, "": plain})
        model = write_checkpoint(models["dense"], tmp_path / name, stored)
        return decide(ratoon, model, tmp_path)["metadata"]["memory_bytes"]["weights"]

    whole = weight_bytes("plain", plain)
    assert weight_bytes("fp8", qwen_blocks) < 0.7 * whole
    assert weight_bytes("nvfp4", modelopt_nvfp4) < 0.45 * whole


@pytest.mark.parametrize("mode", ["auto", *MODES])
def test_the_cpu_is_bit_identical_across_splits(ratoon, models, tmp_path, mode):
    for name in ("mixed-products-dense", "nvidia-hybrid"):
        base, _, layouts = STORED[name]
        model = write_checkpoint(
            models[base], tmp_path / name, quantise(read_tensors(models[base]), layouts)[0]
        )
        together, *others = (
            decide(ratoon, model, tmp_path, "--weights", mode, "--label-mass", *flags)["answers"]
            for flags in ([], ["--mode", "independent", "--threads", 3], ["--fused-kernels", "none"])
        )
        assert others == [together] * 2


@pytest.mark.parametrize("base", ["tied", "hybrid"])
def test_quantising_at_load_loses_what_its_simulation_does(
    build, models, tmp_path, base, device, pytestconfig, monkeypatch, capsys
):
    (tmp_path / "text").write_text(CONTEXT)
    flags = ["--model", models[base], "--text", tmp_path / "text", "--program", build / "predictions"]
    monkeypatch.setattr("sys.argv", ["divergence.py", *map(str, flags), "--device", device])
    # It exits if a ratio is too high. One that is too low would mean that something was left unquantised.
    runpy.run_path(pytestconfig.rootpath / "bench/divergence.py", run_name="__main__")
    ratios = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "--exact" in line]
    assert ratios == pytest.approx([1, 1, 1], abs=0.02 if device == "cpu" else 0.4)


def story(speaker, drafts, *flags):
    prompt = ["--prompt", "Tell me a story about a fox.", "--temperature", 0, "--max-tokens", 48]
    return speaker.generate(*prompt, "--max-context", 256, "--no-warmup", "--draft-tokens", drafts, *flags)


@pytest.mark.parametrize("mode", MODES)
def test_drafts_change_no_token(ratoon, tiny_model, mode, device):
    speaker = Speaker(ratoon, tiny_model, device)
    alone, drafted = (story(speaker, drafts, "--weights", mode) for drafts in (0, 6))
    assert drafted["output_ids"] == alone["output_ids"]
    assert drafted["drafter"] == "mtp" and 0 < drafted["accepted_tokens"] < drafted["drafted_tokens"]


@pytest.mark.parametrize("name", ["qwen-hybrid", "mixed-products-hybrid"])
def test_drafts_change_no_token_of_a_stored_checkpoint(ratoon, tiny_model, tmp_path, name, device):
    _, config, layouts = STORED[name]
    stored, _ = quantise(read_tensors(tiny_model), layouts)
    speaker = Speaker(
        ratoon, write_checkpoint(tiny_model, tmp_path / "model", stored, quantization_config=config), device
    )
    alone, drafted = (story(speaker, drafts) for drafts in (0, 6))
    assert drafted["output_ids"] == alone["output_ids"]
    assert drafted["accepted_tokens"] > 0


def test_a_quantised_mtp_head_replaces_one_in_another_layout(ratoon, tiny_model, tmp_path, device):
    from safetensors.torch import save_file

    tensors = read_tensors(tiny_model)
    head, _ = quantise({name: data for name, data in tensors.items() if "mtp." in name}, {"": modelopt_nvfp4})
    save_file(head, tmp_path / "head.safetensors")
    # The checkpoint's own head guesses nothing, and has names that the other lacks.
    stored, _ = quantise(tensors, {"mtp": lambda weight: packed_nvfp4(weight.flip(0))} | NVIDIA)
    speaker = Speaker(ratoon, write_checkpoint(tiny_model, tmp_path / "model", stored), device)
    own, other = story(speaker, 6), story(speaker, 6, "--mtp", tmp_path / "head.safetensors")
    assert other["output_ids"] == own["output_ids"]
    assert other["verify_steps"] < own["verify_steps"] / 2


def with_last(value):
    def change(tensor):
        import torch

        tensor = tensor.clone()
        (tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor).view(-1)[-1] = value
        return tensor

    return change


def as_type(name):
    def change(tensor):
        import torch

        return tensor.to(getattr(torch, name))

    return change


# A change of None removes the tensor. One to a tensor that is not there starts from the weights.
DAMAGE = [
    (qwen_blocks, "weight_scale_inv", None, 'weight" is F8_E4M3, but has no weight_scale'),
    (qwen_blocks, "weight_scale_inv", lambda scale: scale.T, 'weight_scale_inv" has shape [2, 3]'),
    (qwen_blocks, "weight_scale_inv", with_last(-1), 'weight_scale_inv" holds -1'),
    (qwen_blocks, "weight_scale_inv", with_last(math.inf), 'weight_scale_inv" holds inf'),
    (qwen_blocks, "weight_scale", as_type("float32"), 'weight_scale" has no known meaning'),
    (qwen_blocks, "weight", as_type("bfloat16"), 'weight_scale_inv" has no known meaning'),
    (qwen_blocks, "weight", as_type("float8_e5m2"), 'weight" is F8_E5M2'),
    (qwen_blocks, "weight", with_last(0x7F), 'weight" holds a NaN'),
    (qwen_blocks, "weight", with_last(0xFF), 'weight" holds a NaN'),
    (qwen_blocks, "weight", lambda codes: codes[1:], 'weight" has shape [271, 192]'),
    (modelopt_rows, "weight_scale", lambda scale: scale[None], 'weight_scale" has shape [1, 272]'),
    (modelopt_rows, "weight_scale", with_last(math.nan), 'weight_scale" holds nan'),
    (modelopt_rows, "weight_zero_point", as_type("int8"), 'weight_zero_point" belongs to asymmetric'),
    (modelopt_nvfp4, "weight_scale", None, 'weight_scale" is missing'),
    (modelopt_nvfp4, "weight_scale", lambda scale: scale[:, ::2], 'weight_scale" has shape [272, 6]'),
    (modelopt_nvfp4, "weight_scale", with_last(0x7F), 'weight_scale" holds a scale that is negative or NaN'),
    (modelopt_nvfp4, "weight_scale", with_last(0xB8), 'weight_scale" holds a scale that is negative or NaN'),
    (modelopt_nvfp4, "weight_scale_2", None, 'weight_scale_2" is missing'),
    (modelopt_nvfp4, "weight_scale_2", lambda scale: scale.repeat(2), 'weight_scale_2" has shape [2]'),
    (modelopt_nvfp4, "pre_quant_scale", as_type("float32"), 'pre_quant_scale" belongs to AWQ'),
    (modelopt_nvfp4, "weight.absmax", as_type("float32"), 'weight.absmax" belongs to bitsandbytes'),
    (packed_nvfp4, "weight_global_scale", None, 'weight_global_scale" is missing'),
    (packed_nvfp4, "weight_global_scale", with_last(0), 'weight_global_scale" holds 0'),
    (packed_nvfp4, "weight_global_scale", with_last(math.inf), 'weight_global_scale" holds inf'),
    (packed_nvfp4, "weight_g_idx", as_type("int32"), 'weight_g_idx" belongs to GPTQ'),
    (plain, "qweight", as_type("int32"), 'qweight" belongs to GPTQ or AWQ'),
]


@pytest.mark.parametrize(("layout", "part", "change", "words"), DAMAGE, ids=[case[3] for case in DAMAGE])
def test_a_bad_tensor_is_named(ratoon, models, tmp_path, layout, part, change, words):
    stored, twin = quantise(read_tensors(models["dense"]), {UP: layout})
    before = stored.pop(f"{UP}.{part}", twin[f"{UP}.weight"])
    if change:
        stored[f"{UP}.{part}"] = change(before).contiguous()
    model = write_checkpoint(models["dense"], tmp_path / "model", stored)
    assert f'model.safetensors: tensor "{UP}.{words}' in refusal(ratoon, model)


def compressed(targets=("Linear",), **weights):
    group = {"targets": targets, "weights": {"type": "float", "num_bits": 8} | weights}
    return {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"g": group}}


@pytest.fixture
def publish(models, tmp_path):
    """Puts the dense model on a hub with other files, and gives the environment that finds it there."""
    hub = MockHub()

    def publish(files):
        own = {file.name: file.read_bytes() for file in models["dense"].iterdir()}
        for name, changes in files.items():
            own[name] = json.dumps(json.loads(own.get(name, "{}")) | changes).encode()
        hub.publish(own)
        return {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 0, "HF_HOME": tmp_path}

    yield publish
    hub.close()
    assert hub.downloads() == []


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"quant_method": "gptq", "bits": 4}, 'not "gptq"'),
        ({"quant_method": "bitsandbytes"}, 'not "bitsandbytes"'),
        ({"bits": 4, "group_size": 64}, "quant_method is missing"),
        (QWEN | {"fmt": "e5m2"}, 'fmt must be e4m3, not "e5m2"'),
        (QWEN | {"weight_block_size": [64, 64]}, "weight_block_size must be [ROWS, 128]"),
        (QWEN | {"weight_block_size": [0, 128]}, "weight_block_size must be a list of whole numbers"),
        (compressed(type="int"), "weights.type must be float"),
        (compressed(num_bits=6), "weights.num_bits must be 8"),
        (compressed(symmetric=False), "weights.symmetric must be true"),
        (compressed(strategy="group", group_size=32), 'not "group"'),
        (compressed(num_bits=4, group_size=32), "weights.group_size must be 16"),
        (compressed(["re:("]), "targets must have a regular expression"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, 'not "sparse-24-bitmask"'),
        (compressed() | {"transform_config": {"config_groups": {"u": {}}}}, "transform_config must be empty"),
        (MIXED | {"quantized_layers": {UP: {"quant_algo": "MXFP8"}}}, f"{UP}.quant_algo must be"),
        (MIXED | {"quant_algo": "NVFP4", "pre_quant_scale": True}, "pre_quant_scale must be false"),
    ],
)
def test_another_scheme_costs_no_download(ratoon, publish, config, words):
    message = refusal(ratoon, MODEL, publish({"config.json": {"quantization_config": config}}))
    assert "config.json: quantization_config." in message and words in message


def test_modelopts_own_file_is_fetched_and_read(ratoon, publish):
    env = publish({"hf_quant_config.json": {"quantization": {"quant_algo": "W4A8_AWQ"}}})
    run = ratoon("generate", "--model", MODEL, "--prompt", "Hello", env=env)
    for message in (run.stderr, refusal(ratoon, MODEL, env)):
        assert "hf_quant_config.json: quantization.quant_algo must be" in message and "W4A8_AWQ" in message


def test_nvidias_configs_are_accepted(ratoon, shared, tmp_path):
    for name in ("config.json", "hf_quant_config.json"):
        shutil.copy(shared / f"data/qwen/configs/nvidia--Qwen3.6-27B-NVFP4_{name}", tmp_path / name)
    assert "has no weights" in refusal(ratoon, tmp_path)
