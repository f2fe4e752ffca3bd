"""A policy from the command line, from Python and in the examples, which must all agree."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pi_checkpoints import generator, lerobot_checkpoint, seeded_frame
from PIL import Image
from ratoon import Error, InputError, Policy
from robot_fixtures import FLAGS, FRAME, MISTAKES, observation
from safetensors.numpy import load_file, save_file
from servers import DEVICE

pytest_plugins = ["robot_fixtures"]

NOISE = generator("noise").standard_normal((50, 32)).astype(np.float32)


@pytest.fixture
def act(ratoon, aloha, tmp_path):
    def run(*flags):
        return ratoon("act", "--model", aloha, "--device", DEVICE, *FLAGS, *flags, cwd=tmp_path)

    return run


@pytest.fixture
def seen(tmp_path):
    """The flags for `observation()`, whose last two are the state's."""
    flags = ["--prompt", observation()["prompt"]]
    for name, frame in observation()["images"].items():
        Image.fromarray(frame.transpose(1, 2, 0)).save(tmp_path / f"{name}.png")
        flags += ["--image", f"{name}={name}.png"]
    return [*flags, "--state", ",".join(map(str, observation()["state"]))]


def printed(run):
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)["actions"]


def test_the_command_gives_the_librarys_actions(act, seen, policy, tmp_path):
    first = policy.infer(observation(), seed=7)["actions"]
    assert first.shape == (policy.chunk_length, policy.action_size) == (50, 14)
    assert printed(act(*seen, "--seed", 7)) == first.tolist()

    np.save(tmp_path / "noise.npy", NOISE)
    np.savetxt(tmp_path / "state.txt", observation()["state"])
    (tmp_path / "rest.json").write_text(json.dumps({"actions": first[30:].tolist()}))
    rest = "--previous-actions", "rest.json", "--inference-delay", 3, "--schedule", "exponential"
    second = policy.infer(
        observation(), noise=NOISE, previous_actions=first[30:], inference_delay=3, schedule="exponential"
    )
    assert printed(act(*seen[:-1], "state.txt", "--noise", "noise.npy", *rest)) == second["actions"].tolist()


def test_a_state_may_start_with_a_minus(act, seen, policy):
    state = -observation()["state"]
    wanted = policy.infer(observation(state=state), seed=1)["actions"]
    assert printed(act(*seen[:-1], ",".join(map(str, state)), "--seed", 1)) == wanted.tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_comparing_with_a_recording(act, policy, tmp_path, save):
    given = observation(noise=NOISE)
    actions = policy.infer(given)["actions"]
    given |= {f"images/{name}": frame for name, frame in given.pop("images").items()}
    save(tmp_path / "same.npz", **given, actions=actions)
    run = act("--compare", "same.npz")
    assert (printed(run), json.loads(run.stdout)["relative_error"]) == (actions.tolist(), 0)

    # The last column ranged over 2 to 2.8 in training.
    save(tmp_path / "other.npz", **given, actions=actions + np.eye(14)[13] * 0.25)
    run = act("--compare", "other.npz")
    assert (run.returncode, json.loads(run.stdout)["largest_error"]) == (1, pytest.approx(0.25))
    assert 0.25 / 1.4 < json.loads(run.stdout)["relative_error"] < 0.25
    assert "in column 13" in run.stderr
    assert act("--compare", "other.npz", "--tolerance", 0.3).returncode == 0
    save(tmp_path / "part.npz", **given)
    assert "part.npz: actions is missing" in act("--compare", "part.npz").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--image", "cam_low"], "must be NAME=FILE"),
        (["--image", "side=cam_high.png"], "side: names none of the policy's cameras, images/cam_high, "),
        (["--image", "images/cam_high=cam_high.png"], "given twice"),
        (["--image", "cam_right_wrist=gone.png"], "gone.png"),
        (["--noise", "cam_high.png"], "cam_high.png"),
        (["--inference-delay", 2], "--previous-actions"),
        (["--state", "1,,2"], 'but ",," is neither'),
    ],
)
def test_wrong_flags(act, seen, flags, message):
    run = act(*seen, *flags)
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr


def test_each_kind_of_model_is_sent_to_its_own_command(ratoon, aloha, scripted_model):
    assert "use `ratoon act`" in ratoon("generate", "--model", aloha, "--prompt", "Hi").stderr
    assert "no robot policy" in ratoon("act", "--model", scripted_model).stderr


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(policy, name):
    given, message = MISTAKES[name]
    with pytest.raises(InputError) as caught:
        policy.infer(given)
    assert message in str(caught.value)


def test_a_camera_may_be_absent_only_if_that_is_declared(tmp_path):
    folder = lerobot_checkpoint(tmp_path, "pi0", steps=1)
    given = {"observation.images.top": FRAME, "observation.state": np.zeros(6), "task": "up"}
    with pytest.raises(InputError, match="wrist: this camera is missing"):
        Policy.from_pretrained(folder).infer(given)
    policy = Policy.from_pretrained(folder, optional_cameras=["wrist", "top"])
    assert policy.infer(given)["actions"].shape == (10, 6)
    with pytest.raises(InputError, match="there must be at least one"):
        policy.infer(given | {"observation.images.top": None})


def test_an_action_that_is_not_finite_is_never_given(aloha, tmp_path):
    folder = shutil.copytree(aloha, tmp_path / "broken")
    tensors = load_file(folder / "model.safetensors")
    tensors["action_out_proj.bias"][13] = np.inf
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(Error, match="not finite"):
        Policy.from_pretrained(folder, preset="pi05_aloha", flow_steps=1).infer(observation())


def test_the_default_pull_does_not_overshoot_in_few_steps(policy):
    rest = policy.infer(observation(), seed=1)["actions"][:10]
    free, guided = (
        policy.infer(observation(), seed=2, previous_actions=given, inference_delay=10)["actions"][:10]
        for given in (None, rest)
    )
    assert np.abs(guided - rest).max() < 1e-2 * np.abs(free - rest).max()


def test_ignored_keys_are_warned_of(policy):
    with pytest.warns(UserWarning, match='ignores these keys: "prev_actions", "seed"'):
        policy.infer(observation(prev_actions=np.zeros((5, 14)), seed=4))


def test_a_delay_beyond_the_horizon_is_warned_of(policy):
    with pytest.warns(UserWarning, match="beyond execution_horizon"):
        policy.infer(observation(), previous_actions=np.zeros((30, 14)), inference_delay=12)


def test_neither_threads_nor_layout_change_a_frame(aloha, policy):
    many = Policy.from_pretrained(aloha, preset="pi05_aloha", flow_steps=2, threads=7, device=DEVICE)
    for size in [(480, 640), (224, 224)]:
        frame = seeded_frame("cam_high", *size)
        wanted = policy.infer(observation(images={"cam_high": frame}), seed=1)["actions"]
        for given in (frame, frame.transpose(2, 0, 1), frame.transpose(2, 0, 1).astype(np.int32)):
            got = many.infer(observation(images={"cam_high": given}), seed=1)["actions"]
            np.testing.assert_array_equal(got, wanted)


def test_threads_share_a_policy(policy):
    def infer(seed):
        return policy.infer(observation(prompt="up " * (1 + 9 * seed)), seed=seed)["actions"]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(infer, range(8))), list(map(infer, range(8))))
    assert not np.array_equal(*(policy.infer(observation())["actions"] for _ in range(2)))


def test_the_examples_agree(build, aloha, seen, tmp_path):
    arguments = [aloha, tmp_path / "cam_high.png", "pi05_aloha"]
    script = Path(__file__).resolve().parents[2] / "examples/act.py"
    ours = subprocess.check_output([build / "act_example", *arguments], text=True)
    assert len(ours.splitlines()) == 50
    assert subprocess.check_output([sys.executable, script, *arguments], text=True) == ours
