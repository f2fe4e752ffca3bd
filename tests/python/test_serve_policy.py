"""openpi's own client, on `ratoon serve`."""

import contextlib
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import zmq
from openpi_client import msgpack_numpy
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from pi_checkpoints import seeded_frame
from robot_fixtures import FLAGS, MISTAKES, observation
from servers import serving
from websockets.exceptions import InvalidStatus

pytest_plugins = ["robot_fixtures"]

KEY = "robot-key"
BROKEN_ARRAY = {b"__ndarray__": True, b"data": bytes(8), b"dtype": "<f8", b"shape": [14]}
WIRE_MISTAKES = MISTAKES | {
    "shape and bytes": (observation(state=BROKEN_ARRAY), "bytes"),
    "oversized": (observation(depth=np.zeros(3 << 20, np.uint8)), "may have at most 2097152 bytes"),
}


@pytest.fixture(scope="module")
def server(build, aloha):
    flags = "--api-key", KEY, "--default-prompt", "fold the towel", "--max-body-mb", 2
    with serving(build, aloha, *FLAGS, *flags) as started:
        yield started


@contextlib.contextmanager
def connected(server, key=KEY):
    client = WebsocketClientPolicy("127.0.0.1", server.port, api_key=key)
    with contextlib.closing(client._ws):
        yield client


def test_a_client_gets_the_librarys_actions(server, policy):
    wanted = policy.infer(observation(), seed=3)["actions"]
    with connected(server) as client:
        metadata = client.get_server_metadata()
        assert (list(metadata["cameras"]), metadata["state"]) == (list(policy.cameras), {"state": 14})
        assert metadata["reset_pose"] == [0, -1.5, 1.5, 0, 0, 0]
        first = client.infer(observation(noise_seed=3))
        np.testing.assert_array_equal(first["actions"], wanted)
        assert 0 < first["policy_timing"]["infer_ms"] <= first["server_timing"]["infer_ms"]

        rest = observation(noise_seed=4, previous_actions=wanted[40:], inference_delay=np.int64(2))
        second = client.infer(rest)
        np.testing.assert_array_equal(second["actions"], policy.infer(rest)["actions"])
        assert second["server_timing"]["prev_total_ms"] >= first["server_timing"]["infer_ms"]

        broker = ActionChunkBroker(client, action_horizon=3)
        steps = [broker.infer(observation(noise_seed=3, prompt=None))["actions"] for _ in range(4)]
        np.testing.assert_array_equal(steps, wanted[[0, 1, 2, 0]])


def test_keys_that_are_ignored_are_logged_once(server):
    with connected(server) as client:
        for _ in range(2):
            client.infer(observation(prompt=None, promt="wave"))
    assert server.log().count('ignores these keys: "promt"\n') == 1


def test_a_second_message_does_not_overwrite_the_frames_of_the_first(server, policy):
    sent = [observation(images={"cam_high": seeded_frame(name, 480, 640)}, noise_seed=1) for name in "abc"]
    with connected(server) as client:
        for message in sent:
            client._ws.send(msgpack_numpy.packb(message))
        for message in sent:
            actions = msgpack_numpy.unpackb(client._ws.recv())["actions"]
            np.testing.assert_array_equal(actions, policy.infer(message)["actions"])


def test_robots_share_a_server(server, policy):
    def ask(seed):
        with connected(server) as client:
            return client.infer(observation(noise_seed=seed))["actions"]

    with ThreadPoolExecutor(4) as pool:
        for seed, actions in enumerate(pool.map(ask, range(6))):
            np.testing.assert_array_equal(actions, policy.infer(observation(), seed=seed)["actions"])


@pytest.mark.parametrize("name", WIRE_MISTAKES)
def test_a_mistake_is_named(server, name):
    given, message = WIRE_MISTAKES[name]
    with connected(server) as client, pytest.raises(RuntimeError) as caught:
        client.infer(given)
    assert message in str(caught.value)


def test_only_health_needs_no_key(server):
    with urllib.request.urlopen(f"{server.url}/healthz", timeout=30) as response:
        assert response.read() == b"OK\n"
    for key in (None, "wrong"):
        with pytest.raises(InvalidStatus, match="401"), connected(server, key):
            pass


def test_a_flag_for_the_other_kind_of_model_is_refused(ratoon, aloha, scripted_model):
    run = ratoon("serve", "--port", 0, "--model", aloha, *FLAGS, "--cache-mb", 5)
    assert "--cache-mb: is for a language model" in run.stderr
    run = ratoon("serve", "--port", 0, "--model", scripted_model, "--flow-steps", 5)
    assert "--flow-steps: is for a robot policy" in run.stderr


def test_a_zeromq_client_is_told_how_to_connect(server):
    with zmq.Context() as context, context.socket(zmq.REQ) as client:
        client.rcvtimeo, client.linger = 60_000, 0
        client.connect(f"tcp://127.0.0.1:{server.port}")
        for key, message in (("", "the API key is missing"), (KEY, "connect with a WebSocket")):
            client.send(msgpack.packb({"endpoint": "kill", "api_token": key}))
            assert message in msgpack.unpackb(client.recv())["error"]
    with connected(server) as client:
        assert client.infer(observation())["actions"].shape == (50, 14)
