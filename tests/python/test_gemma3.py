"""Gemma 3 against Transformers: its sessions, its checkpoints' layouts, and its turns."""

import json
import shutil

import openai
import pytest
import torch
from checkpoints import GEMMA3, TINY, seeded_checkpoint
from pi_probe import relative_error
from ratoon import InputError, LanguageModel
from reference import assert_matches, decide, load, require_device
from reply_fixtures import Speaker, turns
from safetensors.torch import load_file, save_file
from servers import serving
from transformers import AutoConfig, AutoTokenizer

WINDOW = GEMMA3["sliding_window"]
TOKENS = [(7 + i * (i + 37)) % TINY["vocab_size"] for i in range(300)]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    *turns(" café  charged twice\n", "yes", "the refund?"),
]


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return seeded_checkpoint(tmp_path_factory.mktemp("gemma3"), **GEMMA3)


@pytest.fixture
def copy(gemma, tmp_path):
    return shutil.copytree(gemma, tmp_path / "copy")


def new_session(folder, device="cpu"):
    return LanguageModel.from_pretrained(folder, device=device, threads=1, dtype="float32").new_session()


def logits_error(session, reference):
    with torch.no_grad():
        return relative_error(
            session.logits(), reference(torch.tensor([session.tokens])).logits[0, -1].numpy()
        )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_appending_and_cutting_back_past_the_window(ratoon, gemma, device):
    require_device(ratoon, device)
    reference, session, errors = load(gemma), new_session(gemma, device), []

    def append(target, tokens):
        target.prefill_append(tokens, len(target.tokens), target.boundary)
        errors.append(logits_error(target, reference))

    append(session, TOKENS[: WINDOW - 1])
    for count in (1, 1, 1, 3 * WINDOW, 150):
        append(session, TOKENS[len(session.tokens) :][:count])
    twin = session.fork()
    # Each cut needs keys that had left the window.
    for position in (200, 2 * WINDOW, WINDOW + 1, 5):
        assert session.truncate_or_restore(position).position == position
        errors.append(logits_error(session, reference))
        append(session, TOKENS[-7:])
    append(twin, TOKENS[:2])
    print(f"the largest relative error is {max(errors):.1e}")
    assert all(error < 1e-4 for error in errors)


def rewrite_config(folder, **changes):
    """None takes a key away."""
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))


@pytest.mark.parametrize(
    "changes",
    [
        {"layer_types": ["full_attention", "sliding_attention"] * 3 + ["full_attention"]},
        {"layer_types": None, "sliding_window_pattern": 3},
        {"rope_parameters": None, "rope_theta": 5e4, "rope_local_base_freq": 300.0},
        {
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2e5},
                "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
            }
        },
    ],
)
def test_each_way_to_describe_the_layers(copy, changes):
    rewrite_config(copy, **changes)
    session = new_session(copy)
    session.prefill_empty(TOKENS[:90])
    assert logits_error(session, load(copy)) < 1e-4


@pytest.mark.parametrize(
    ("module", "head", "tied"),
    [
        ("language_model.model.", "language_model.lm_head", True),
        ("language_model.model.", "language_model.lm_head", False),
        ("model.language_model.", "lm_head", False),
        ("model.language_model.model.", "language_model.lm_head", False),
    ],
)
def test_the_text_of_a_multimodal_checkpoint(ratoon, tmp_path, module, head, tied):
    """Like the released ones, it lists only the settings that differ from the defaults."""
    sizes = {"vocab_size": 403, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 6}
    text = sizes | {"sliding_window": 24, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    usual = AutoConfig.for_model("gemma3_text")
    heads = {key: getattr(usual, key) for key in ("num_attention_heads", "num_key_value_heads")}
    folder = seeded_checkpoint(tmp_path / "model", "gemma3_text", tie_word_embeddings=tied, **text | heads)
    reference = load(folder)

    tensors = {"vision_tower.vision_model.post_layernorm.weight": torch.ones(8)}
    for name, values in load_file(folder / "model.safetensors").items():
        tensors[name.replace("model.", module).replace("lm_head", head)] = values
    save_file(tensors, folder / "other.safetensors")
    (folder / "other.safetensors").replace(folder / "model.safetensors")
    config = {
        "model_type": "gemma3",
        "architectures": ["Gemma3ForConditionalGeneration"],
        "text_config": text,
    }
    (folder / "config.json").write_text(json.dumps(config | ({} if tied else {"tie_word_embeddings": False})))
    questions = {"due": {"type": "noul", "instructions": "Is a refund due?"}}
    assert_matches(
        decide(ratoon, folder, tmp_path, "--label-mass", questions=questions, context="Hi"), reference
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping must be null, not 50"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping must be null"),
        ({"use_bidirectional_attention": True}, "use_bidirectional_attention must be false"),
        ({"attention_bias": True}, "attention_bias must be false"),
        ({"hidden_activation": "gelu"}, "hidden_activation must be gelu_pytorch_tanh"),
        ({"layer_types": ["full_attention"]}, "layer_types must say"),
        ({"layer_types": ["linear_attention"] * 7}, "layer_types must say"),
        ({"sliding_window": 0}, "sliding_window must be a whole number"),
        ({"rope_parameters": {"rope_theta": 1e4}}, "rope_parameters must have its settings under"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "full_attention.rope_type must be"),
        ({"rope_scaling": {"factor": 8.0}}, "rope_scaling.rope_type is missing"),
        ({"layer_types": None, "num_hidden_layers": 6}, "layers.6.input_layernorm"),
        ({"architectures": ["Gemma3TextModel"]}, "architectures must name a language model"),
    ],
)
def test_a_config_that_cannot_be_computed_is_refused(copy, change, words):
    rewrite_config(copy, **change)
    with pytest.raises(InputError, match=words):
        new_session(copy)


def test_an_adapter_is_never_passed_over(copy):
    (copy / "adapter_config.json").write_text("{}")
    new_session(copy)
    (copy / "adapter_model.safetensors").touch()
    with pytest.raises(InputError, match="has both whole weights and an adapter"):
        new_session(copy)
    for name in ("config.json", "model.safetensors"):
        (copy / name).unlink()
    with pytest.raises(InputError, match="is an adapter, not a whole model"):
        new_session(copy)


def test_a_conversation_gets_the_prompt_and_the_reply_of_transformers(ratoon, build, gemma):
    tokenizer = AutoTokenizer.from_pretrained(gemma)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    assert (prompt[0], prompt.count(2)) == (2, 1)
    wanted = load(gemma).generate(torch.tensor([prompt]), max_new_tokens=30, do_sample=False)
    flags = ["--max-tokens", 30, "--temperature", 0, "--draft-tokens", 3]
    result = Speaker(ratoon, gemma).reply_to({"messages": MESSAGES}, *flags)
    assert (result["prompt_ids"], result["output_ids"]) == (prompt, wanted[0, len(prompt) :].tolist())

    with serving(build, gemma, "--dtype", "float32", "--cache-mb", 16, "--threads", 1) as server:
        chat = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions
        settings = {"model": "any", "max_tokens": 30, "temperature": 0}
        chat.create(messages=[*MESSAGES[:-1], {"role": "user", "content": "no"}], **settings)
        reply = chat.create(messages=MESSAGES, **settings)
        assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (result["text"], len(prompt))
        assert reply.usage.prompt_tokens_details.cached_tokens > WINDOW
        with pytest.raises(openai.BadRequestError, match="does not show tools"):
            chat.create(
                messages=MESSAGES, tools=[{"type": "function", "function": {"name": "f"}}], **settings
            )


def test_an_answer_ends_with_its_turn(ratoon, gemma, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(gemma)
    turn_end = tokenizer.convert_tokens_to_ids("<end_of_turn>")
    assert LanguageModel.from_pretrained(gemma, device="cpu").end_tokens == [tokenizer.eos_token_id, turn_end]

    result = decide(ratoon, gemma, tmp_path, "--answer-encoding", "labels", context="<end_of_turn>")
    prompt = result["metadata"]["prompts"]["team"]
    assert [candidate[-1] for candidate in prompt["candidate_ids"]] == [turn_end] * 3
    text = tokenizer.decode(prompt["token_ids"])
    assert text.startswith("<bos><start_of_turn>user\nYou are a classifier.")
    assert text.endswith("<end_of_turn>\n<start_of_turn>model\n")
    assert (text.count("<end_of_turn>"), prompt["token_ids"].count(turn_end)) == (2, 1)
