"""A Pi0.6-shaped policy against Transformers' modules, and which of its folders are refused."""

import copy
import json
import shutil

import numpy as np
import pytest
from openpi_client.image_tools import resize_with_pad
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from pi06_reference import CONFIG, PRESET, Pi06
from pi_checkpoints import generator, seeded_frame, write_json
from pi_probe import relative_error, trace
from ratoon import InputError, Policy
from reference import require_device
from safetensors.numpy import load_file, save_file
from servers import serving
from test_pi_openpi import encode, scaling, with_state
from transformers import Gemma3TextConfig

FRAMES = {camera: seeded_frame(camera, 120, 161) for camera in PRESET["cameras"]}
STATE = np.linspace(-1, 1, 6)
NOISE = generator("noise").standard_normal((PRESET["chunk_length"], CONFIG["action_width"]))
# Six patches a side, of which nine are pooled.
SMALL = {"vision_config": CONFIG["vision_config"] | {"image_size": 84}, "mm_tokens_per_image": 4}
SHAPES = {
    "no window": {},
    "both edges": SMALL | {"window": {"before": 17, "after": 3}},
    "no pooling": SMALL | {"window": {"before": 30, "after": 0}, "mm_tokens_per_image": 36},
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("shape", SHAPES)
def test_from_frames_to_actions(ratoon, build, tmp_path, shape, device):
    require_device(ratoon, device)
    reference = Pi06(CONFIG | SHAPES[shape])
    folder = reference.save(tmp_path / "model")
    ours = trace(build, tmp_path, folder, FRAMES, STATE, "open the drawer", NOISE, device)

    side = reference.config["vision_config"]["image_size"]
    pixels = np.stack([resize_with_pad(frame, side, side) for frame in FRAMES.values()]) / 255 * 2 - 1
    origin, spread, shift = scaling(folder, "state", quantiles=True)
    tokens = encode(folder, with_state("open the drawer", (STATE - origin) / spread + shift))
    assert ours["tokens"] == tokens
    theirs = reference.trace(pixels, tokens, NOISE)
    errors = {
        f"{name} {index}": relative_error(ours[name].reshape(len(parts), -1)[index], part.flatten().numpy())
        for name, parts in theirs.items()
        for index, part in enumerate(parts)
    }
    origin, spread, shift = scaling(folder, "actions", quantiles=True)
    actions = (theirs["chunk"][0][:, :5].numpy() - shift) * spread + origin
    errors["actions"] = relative_error(ours["actions"], actions)
    print(f"the largest relative error is {max(errors.values()):.1e}")
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return Pi06(CONFIG | SMALL).save(tmp_path_factory.mktemp("pi06"))


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def test_it_is_served_to_openpis_client(build, saved, tmp_path):
    wanted = trace(build, tmp_path, saved, FRAMES, STATE, "fold", NOISE)["actions"]
    with serving(build, saved, "--dtype", "float32", "--threads", 1) as server:
        client = WebsocketClientPolicy("127.0.0.1", server.port)
        assert client.get_server_metadata()["image_size"] == [84, 84]
        reply = client.infer(FRAMES | {"joints": STATE, "prompt": "fold", "noise": NOISE})
    assert relative_error(reply["actions"], wanted) < 1e-4


def refusal(folder, **options):
    with pytest.raises(InputError) as caught:
        Policy.from_pretrained(folder, device="cpu", threads=1, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("format", "pi06", "format must be ratoon-pi06"),
        ("text_config.rope_thetta", 5, "text_config.rope_thetta must be absent"),
        ("text_config.rope_scaling.theta", 5, "text_config.rope_scaling.theta must be absent"),
        ("version", 2, "version must be 1"),
        ("steps", 5, "steps must be absent (the keys there are format, version"),
        ("expert_config.num_hidden_layers", 3, "expert_config.num_hidden_layers must be absent"),
        ("expert_config.hidden_size", 42, "expert_config.hidden_size must be a multiple of 8"),
        ("expert_config.intermediate_size", 88, "config.json implies"),
        ("window", None, 'window is missing; it must be "none", or an object'),
        ("window", {"before": 8}, "window.after is missing"),
        ("window", {"before": -1, "after": 0}, "window.before must be a whole number from 0"),
        ("mm_tokens_per_image", 16, "mm_tokens_per_image must be a square whose side divides"),
        ("vision_config.image_size", 90, "image_size must be from 1 to 128 whole patches"),
        ("vision_config.num_attention_heads", 4, "must give each head a multiple of 8"),
        ("vision_config.hidden_act", "gelu", "hidden_act must be gelu_pytorch_tanh"),
        ("vision_config.num_hidden_layers", 1, "is past config.json's num_hidden_layers"),
        ("text_config", None, "text_config is missing"),
        ("text_config.num_hidden_layers", 6, "is past config.json's num_hidden_layers"),
        ("text_config.attn_logit_softcapping", 50, "text_config.attn_logit_softcapping must be null"),
        ("text_config.vocab_size", 64, "it must be Gemma 3's"),
    ],
)
def test_a_config_that_cannot_be_computed_is_refused(folder, path, value, words):
    part = config = json.loads((folder / "config.json").read_text())
    *outer, key = path.split(".")
    for name in outer:
        part = part[name]
    part[key] = value
    write_json(folder / "config.json", config)
    assert words in refusal(folder)


def test_the_text_config_may_be_as_transformers_saves_it(folder):
    def actions():
        policy = Policy.from_pretrained(folder, device="cpu", threads=1)
        return policy.infer(FRAMES | {"joints": STATE, "prompt": "fold"}, noise=NOISE)["actions"]

    wanted = actions()
    text = json.loads(Gemma3TextConfig(**copy.deepcopy(CONFIG["text_config"])).to_json_string())
    write_json(folder / "config.json", CONFIG | SMALL | {"text_config": text})
    assert np.array_equal(actions(), wanted)


def test_a_tokenizer_far_smaller_than_the_weights_is_doubted(tmp_path):
    folder = Pi06(CONFIG | SMALL | {"text_config": CONFIG["text_config"] | {"vocab_size": 2048}}).save(
        tmp_path / "model"
    )
    with pytest.warns(UserWarning, match="the weights have 2048; is it this model's"):
        Policy.from_pretrained(folder, device="cpu", threads=1)


def test_siglip_may_have_its_older_names(folder):
    def actions():
        policy = Policy.from_pretrained(folder, device="cpu", threads=1)
        seen = dict.fromkeys(policy.cameras, np.full((8, 8, 3), 9, np.uint8)) | {"prompt": "up"}
        return policy.infer(seen | {key: np.zeros(size) for key, size in policy.state_parts.items()}, seed=1)[
            "actions"
        ]

    wanted, tensors = actions(), load_file(folder / "model.safetensors")
    older = {name.replace("vision.", "vision.vision_model."): values for name, values in tensors.items()}
    (folder / "model.safetensors").unlink()
    save_file(older, folder / "model.safetensors")
    assert np.array_equal(actions(), wanted)


def test_a_lost_config_is_named(folder):
    (folder / "config.json").unlink()
    assert "has a preset.json but no config.json" in refusal(folder)
    assert refusal(folder, embodiment="arm").endswith("has no config.json")


def test_a_folder_must_have_its_parts_and_no_others(folder):
    write_json(folder / "pi0.json", PRESET | {"model": "pi0"})
    assert 'model must be "pi05"' in refusal(folder, preset=folder / "pi0.json")
    assert "takes no adapter" in refusal(folder, adapter=folder)
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors | {"projector.bias": np.zeros(96, np.float32)}, folder / "model.safetensors")
    assert '"projector.bias" is no part of a Pi0.6-shaped policy' in refusal(folder)
    for file in ("preset.json", "tokenizer.model"):
        (folder / file).unlink()
        assert f"has no {file}" in refusal(folder)
