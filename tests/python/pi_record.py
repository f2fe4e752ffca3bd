"""Records what LeRobot makes of pi_cases.py, so that the tests need no LeRobot.

It runs in an environment of its own, with Python 3.12:

    pip install 'lerobot[pi,peft]==0.6.1' protobuf sentencepiece
    python tests/python/pi_record.py

LeRobot saves each checkpoint, loads it again, and runs it in float32. Only sizes and the tokenizer are ours.
"""

import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lerobot.configs import (
    FeatureType,
    NormalizationMode,
    PolicyFeature,
    PreTrainedConfig,
    RTCAttentionSchedule,
)
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi05 import modeling_pi05
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.rtc.relative import reanchor_relative_rtc_prefix
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot.processor import NormalizerProcessorStep, RelativeActionsProcessorStep, tokenizer_processor
from peft import PeftModel
from pi_cases import (
    CASES,
    CHECKPOINTS,
    IMAGES,
    KV_STRIDE,
    PIXEL_STRIDE,
    RECORDINGS,
    VERSION,
    observe,
    seeded_noise,
)
from pi_checkpoints import TINY, draw, seeded_statistics, write_json
from pi_tokenizer import write_tokenizer
from safetensors.numpy import load_file, save_file
from transformers import GemmaTokenizer

WEIGHTS = ("model.safetensors", "adapter_model.safetensors")
SCHEDULES = {"linear": "LINEAR", "exponential": "EXP", "ones": "ONES", "zeros": "ZEROS"}


def shrink_paligemma(module, sizes):
    """Replaces the sizes that one of LeRobot's models has written into it."""
    paligemma = module.PaliGemmaForConditionalGenerationWithPiGemma
    widths = {"gemma_2b": (sizes.width, sizes.mlp), "gemma_300m": (sizes.expert_width, sizes.expert_mlp)}

    def gemma_config(variant):
        width, mlp = widths[variant]
        return module.GemmaConfig(width, sizes.layers, mlp, sizes.heads, 1, sizes.head_dim)

    def small_paligemma(config):
        config.text_config.vocab_size = sizes.vocab
        config.vision_config.num_hidden_layers = sizes.vision_layers
        config.vision_config.hidden_size = sizes.vision_width
        config.vision_config.intermediate_size = sizes.vision_mlp
        config.vision_config.projection_dim = sizes.width
        return paligemma(config)

    module.get_gemma_config = gemma_config
    module.PaliGemmaForConditionalGenerationWithPiGemma = small_paligemma


def shrink(module):
    expert = module.PiGemmaForCausalLM

    def small_expert(config):
        config.vocab_size = TINY.vocab
        return expert(config)

    shrink_paligemma(module, TINY)
    module.PiGemmaForCausalLM = small_expert


def replace_tokenizer(folder):
    write_tokenizer(folder)
    tokenizer = GemmaTokenizer.from_pretrained(folder, add_bos_token=True)
    tokenizer_processor.AutoTokenizer = mock.Mock(from_pretrained=lambda _: tokenizer)


def policy_config(checkpoint):
    inputs = {IMAGES + name: PolicyFeature(FeatureType.VISUAL, (3, 480, 640)) for name in checkpoint.cameras}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (checkpoint.state_size,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (checkpoint.action_size,))}
    names = [f"joint_{index}.pos" for index in range(checkpoint.action_size)]
    names[-2] = "left_Gripper.pos"
    config = make_policy_config(
        checkpoint.kind,
        device="cpu",
        input_features=inputs,
        output_features=outputs,
        action_feature_names=names,
        **checkpoint.config,
    )
    if checkpoint.modes:
        state, action = map(NormalizationMode, checkpoint.modes)
        config.normalization_mapping |= {"STATE": state, "ACTION": action}
    return config


def data_set_statistics(checkpoint):
    state = seeded_statistics("observation.state", checkpoint.state_size)
    if checkpoint.still_column is not None:
        for values in state.values():
            values[checkpoint.still_column] = 0
    statistics = {"observation.state": state, "action": seeded_statistics("action", checkpoint.action_size)}
    # A data set has these too, though the policy uses none.
    for name in checkpoint.cameras:
        statistics[IMAGES + name] = {"mean": np.full((3, 1, 1), 0.45), "std": np.full((3, 1, 1), 0.22)}
    return {name: values | {"count": np.array([1000])} for name, values in statistics.items()}


def save(checkpoint, folder):
    """As LeRobot's training does."""
    config = policy_config(checkpoint)
    config.pretrained_path = checkpoint.base
    policy = get_policy_class(checkpoint.kind)(config)
    if checkpoint.lora:
        policy = policy.wrap_with_peft(peft_cli_overrides=checkpoint.lora)
    policy.save_pretrained(folder)
    config.save_pretrained(folder)
    before, after = make_pre_post_processors(config, dataset_stats=data_set_statistics(checkpoint))
    before.steps[0].rename_map = {IMAGES + old: IMAGES + new for old, new in checkpoint.renamed.items()}
    before.save_pretrained(folder)
    after.save_pretrained(folder)


def draw_weights(folder):
    """Fills in the tensors that LeRobot saved, and gives their shapes by file and name."""
    shapes = {}
    for path in filter(Path.exists, (folder / name for name in WEIGHTS)):
        shapes[path.name] = {name: values.shape for name, values in load_file(path).items()}
        save_file({name: draw(name, shape) for name, shape in shapes[path.name].items()}, path)
    return shapes


def load(case, scratch):
    checkpoint = CHECKPOINTS[case.checkpoint]
    folder, base = scratch / case.checkpoint, scratch / (checkpoint.base or case.checkpoint)
    config = PreTrainedConfig.from_pretrained(folder)
    config.chunk_size = case.chunk_length or config.chunk_size
    config.num_inference_steps = case.steps or config.num_inference_steps
    if settings := case.continuation:
        config.rtc_config = RTCConfig(
            prefix_attention_schedule=RTCAttentionSchedule(SCHEDULES[settings["schedule"]]),
            max_guidance_weight=settings["max_guidance_weight"],
            execution_horizon=settings["execution_horizon"],
        )
    policy = get_policy_class(checkpoint.kind).from_pretrained(base, config=config)
    # When LeRobot cannot load the weights, it only prints a message.
    for name, values in policy.state_dict().items():
        assert np.array_equal(values, draw(name, values.shape)), name
    if checkpoint.lora:
        PeftModel.from_pretrained(policy, folder)  # changes the policy in place
    return policy, *make_pre_post_processors(config, pretrained_path=str(folder))


def batch_of(name, before, seed):
    frames, state = observe(name, seed)
    raw = frames | {"observation.state": state}
    return before(prepare_observation_for_inference(raw, torch.device("cpu"), CASES[name].prompt))


def traced_chunk(policy, batch, **arguments):
    """The chunk, and what the model read and computed on the way, without absent views and padding."""
    model, velocities = policy.model, []
    denoise_step = model.denoise_step

    def denoise(**inputs):
        velocity = denoise_step(**inputs)
        velocities.append(velocity[0].detach().clone())
        return velocity

    with (
        mock.patch.object(model, "embed_prefix", wraps=model.embed_prefix) as prefix,
        mock.patch.object(model, "denoise_step", side_effect=denoise) as step,
    ):
        chunk = policy.predict_action_chunk(batch, **arguments)
    images, present, tokens, live_tokens = prefix.call_args.args
    live, cache = step.call_args.kwargs["prefix_pad_masks"][0], step.call_args.kwargs["past_key_values"]
    pixels = torch.cat(images)[torch.cat(present)].permute(0, 2, 3, 1)
    return chunk, {
        "tokens": tokens[live_tokens],
        "pixels": pixels.flatten()[::PIXEL_STRIDE],
        "keys": torch.stack([layer.keys[0, 0, live].flatten()[::KV_STRIDE] for layer in cache.layers]),
        "values": torch.stack([layer.values[0, 0, live].flatten()[::KV_STRIDE] for layer in cache.layers]),
        "velocities": torch.stack(velocities),
    }


def run(name, scratch):
    case = CASES[name]
    policy, before, after = load(case, scratch)
    steps = {type(step): step for step in before.steps}

    def noise(seed):
        return torch.from_numpy(seeded_noise(name, policy.config.chunk_size, seed))[None]

    record, guidance = {}, {}
    if case.continuation:
        last = policy.predict_action_chunk(batch_of(name, before, seed=1), noise=noise(1))
        rest = last[0, case.continuation["executed"] :]
        record["previous_actions"] = after(rest[None].clone())[0]
    batch = batch_of(name, before, seed=0)
    if case.continuation:
        # LeRobot's own control loop keeps the rest as the model gave it, unless it is relative to a state.
        if (relative := steps[RelativeActionsProcessorStep]).enabled:
            state, normalizer = relative.get_cached_state(), steps[NormalizerProcessorStep]
            rest = reanchor_relative_rtc_prefix(
                record["previous_actions"], state, relative, normalizer, "cpu"
            )
        guidance = {"prev_chunk_left_over": rest, "inference_delay": case.continuation["inference_delay"]}
    chunk, trace = traced_chunk(policy, batch, noise=noise(0), **guidance)
    record |= trace | {"state": batch["observation.state"][0], "chunk": chunk[0]}
    record["actions"] = after(chunk.clone())[0]
    return {key: np.ascontiguousarray(values) for key, values in record.items()}


def record_all(scratch):
    shrink(modeling_pi0)
    shrink(modeling_pi05)
    replace_tokenizer(scratch)
    shutil.rmtree(RECORDINGS, ignore_errors=True)
    for name, checkpoint in CHECKPOINTS.items():
        save(checkpoint, scratch / name)
        shapes = draw_weights(scratch / name)
        shutil.copytree(
            scratch / name, RECORDINGS / name, ignore=shutil.ignore_patterns(*WEIGHTS, "README.md")
        )
        for file, tensors in shapes.items():
            lines = (f"{tensor} {' '.join(map(str, shape))}\n" for tensor, shape in sorted(tensors.items()))
            (RECORDINGS / name / file).with_suffix(".shapes").write_text("".join(lines))
    for name in CASES:
        save_file(run(name, scratch), RECORDINGS / f"{name}.safetensors")
    packages = {name: version(name) for name in ("lerobot", "peft", "torch", "transformers")}
    write_json(RECORDINGS / "index.json", {"version": VERSION, "recorded_with": packages})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record_all(Path(temporary))
