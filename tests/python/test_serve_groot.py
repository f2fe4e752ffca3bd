"""GR00T's protocol, with pyzmq and msgpack as its clients use them."""

import contextlib
import io
import json
import pickle
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import zmq
from groot_checkpoints import CASES, RECORDINGS, ROBOTS, TASK_KEY, modalities, nested_observation, observe
from safetensors.numpy import load_file
from servers import serving

pytest_plugins = ["groot_fixtures"]

CASE = "n16_small"
FLAGS = ("--embodiment", "arm", "--dtype", "float32", "--threads", 1)
SEEN, NOISE = nested_observation(CASE), observe(CASE)[2]
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00NULL".ljust(55, b"\0")
READY = b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ"


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return {"__ndarray_class__": True, "as_npy": file.getvalue()}


def as_map(array):
    """As msgpack-numpy writes it."""
    return {
        b"nd": True,
        b"type": array.dtype.str,
        b"kind": b"",
        b"shape": array.shape,
        b"data": array.tobytes(),
    }


def array_of(value, dialect):
    if dialect is as_npy:
        assert value["__ndarray_class__"] is True
        return np.load(io.BytesIO(value["as_npy"]))
    assert (value[b"nd"], value[b"kind"]) == (True, b"")
    return np.ndarray(value[b"shape"], value[b"type"], value[b"data"])


@contextlib.contextmanager
def connected(server, kind=zmq.REQ, **options):
    with zmq.Context() as context, context.socket(kind) as client:
        for name, value in ({"rcvtimeo": 60_000, "linger": 0} | options).items():
            setattr(client, name, value)
        client.connect(f"tcp://127.0.0.1:{server.port}")
        yield client


def call(client, dialect=as_map, **request):
    client.send(msgpack.packb(request, default=dialect))
    return msgpack.unpackb(client.recv())


def joined(groups, dialect=as_map, prefix=""):
    assert list(groups) == [prefix + "arm", prefix + "grip"]
    actions = np.concatenate([array_of(value, dialect) for value in groups.values()], axis=-1)
    assert actions.dtype == np.float32
    return actions


def flat(observation):
    arrays = {
        f"{part}.{key}": value for part in ("video", "state") for key, value in observation[part].items()
    }
    return arrays | {TASK_KEY: [task for (task,) in observation["language"][TASK_KEY]]}


@pytest.fixture(scope="module")
def folder(groot_folder):
    return groot_folder("n16", CASES[CASE].settings)


@pytest.fixture(scope="module")
def server(build, folder):
    # A client that stays connected must not hold up the end.
    with (
        contextlib.ExitStack() as clients,
        serving(build, folder, *FLAGS, "--max-body-mb", 1, "--drain-timeout", 100) as server,
    ):
        assert call(clients.enter_context(connected(server)), endpoint="ping")["status"] == "ok"
        yield server


@pytest.fixture
def client(server):
    with connected(server) as client:
        yield client


@pytest.mark.parametrize("dialect", [as_npy, as_map])
@pytest.mark.parametrize("prefix", ["", "action."])
def test_actions_come_in_the_dialect_of_the_request(client, dialect, prefix):
    data = {"observation": flat(SEEN) if prefix else SEEN, "options": {"noise": NOISE}}
    groups, info = call(client, dialect, endpoint="get_action", data=data)
    recorded = load_file(RECORDINGS / f"{CASE}.safetensors")["actions"]
    np.testing.assert_allclose(
        joined(groups, dialect, prefix), recorded[None].astype(np.float32), atol=1e-4, strict=True
    )
    assert info == {}


def assert_acts_on(client, task):
    seen = {key: value for key, value in flat(SEEN).items() if key != TASK_KEY} | task
    groups, _ = call(client, data={"observation": seen, "options": {"noise": NOISE}})
    recorded = load_file(RECORDINGS / f"{CASE}.safetensors")["actions"]
    np.testing.assert_allclose(joined(groups, prefix="action.")[0], recorded, atol=1e-4)


def test_a_task_may_have_other_names(build, groot_folder, client):
    task = CASES[CASE].task
    assert_acts_on(client, {f"language.{TASK_KEY}": [task]})
    assert_acts_on(client, {"prompt": task})
    folder = groot_folder("n16", CASES[CASE].settings)
    settings = folder / "processor_config.json"
    settings.write_text(settings.read_text().replace(TASK_KEY, "task"))
    with serving(build, folder, *FLAGS, "--default-prompt", "rest") as server, connected(server) as other:
        assert_acts_on(other, {"task": [task]})
        assert_acts_on(other, {"annotation.human.coarse_action": [task], "task": ["sim_17"]})
        assert "is not where this policy reads its task" in call(other, data=flat(SEEN))["error"]


def test_an_observation_alone_gets_actions_alone(client):
    unbatched = {key: value if key == TASK_KEY else value[0] for key, value in flat(SEEN).items()}
    assert joined(call(client, as_npy, data=unbatched), as_npy, "action.").shape == (8, 6)


def test_a_batch_is_its_observations_one_by_one(server):
    def act(seeds):
        seen = nested_observation(CASE, seeds) | {
            "language": {TASK_KEY: [[f"task {seed}"] for seed in seeds]}
        }
        with connected(server) as client:
            return joined(call(client, data={"observation": seen, "options": {"noise_seed": 2**63}})[0])

    with ThreadPoolExecutor() as pool:
        both, first, second = pool.map(act, [(0, 1), (0,), (1,)])
    assert np.array_equal(both, np.concatenate([first, second]))
    assert not np.array_equal(first, second)


def test_the_other_endpoints(client, server):
    assert call(client, endpoint="reset", data={"options": None}) == {}
    marks = {"__ModalityConfig_class__": True, "__ModalityConfig__": True}
    wanted = {name: marks | {"as_json": config} for name, config in modalities(ROBOTS["arm"]).items()}
    assert call(client, endpoint="get_modality_config") == wanted
    assert "start it with --api-key" in call(client, endpoint="kill")["error"]
    assert call(client, endpoint="ping")["status"] == "ok"

    assert server.metrics()['ratoon_requests_total{route="kill",status="403"}'] == 1
    with urllib.request.urlopen(f"{server.url}/health", timeout=30) as response:
        assert json.load(response) == {"status": "ok"}
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.urlopen(server.url, timeout=30)
    assert b"with ZeroMQ" in refused.value.read()


def request(part=None, options=None, **changes):
    seen = SEEN | {part: SEEN.get(part, {}) | changes} if part else SEEN
    return [msgpack.packb({"data": {"observation": seen, "options": options}}, default=as_map)]


PICKLED = {b"nd": True, b"type": [("", "|O")], b"kind": b"O", b"shape": [1], b"data": pickle.dumps([1])}
MISTAKES = {
    "no camera": (
        request("video", wrist=None),
        "arm reads video/front, video/wrist, state/grip (2), state/arm (5)",
    ),
    "two frames of a camera": (
        request("video", wrist=np.zeros((1, 2, 9, 9, 3), np.uint8)),
        "reads 1 frame of",
    ),
    "no state": (request("state", grip=None), "state/grip: this part of the state is missing"),
    "no task": (request("language", **{TASK_KEY: None}), f"language/{TASK_KEY}"),
    "two tasks": (
        request("language", **{TASK_KEY: [["a"], ["b"]]}),
        "one text for each of the 1 observations",
    ),
    "uneven batch": (request("state", arm=np.zeros((2, 1, 5))), "state/arm: must have 1 entries"),
    "huge batch": (request("video", front=np.zeros((999, 1, 1, 1, 3), np.uint8)), "1 to 256 observations"),
    "short data": (
        request("state", arm=as_map(np.zeros((1, 1, 5))) | {b"data": b"1234"}),
        "but it has 4 bytes",
    ),
    "list": (request("state", arm=[[[0] * 5]]), "state/arm: must be a NumPy array"),
    "pickle": (request("state", other=PICKLED), "nothing is unpickled"),
    "pickle in npy": (request("state", arm=as_npy(np.array([{}]))), "pickle"),
    "option": (request(options={"rtc_overlap_steps": 2}), "not rtc_overlap_steps"),
    "no data": ([msgpack.packb({})], "data: is missing"),
    "endpoint": ([msgpack.packb({"endpoint": "step"})], 'ping, reset, not "step"'),
    "not msgpack": ([pickle.dumps({})], "msgpack"),
    "empty": ([b""], "ends early"),
    "too large": ([bytes(3 << 20)], "at most 1048576 bytes, got 3145728"),
    "two frames": ([b"a", b"b"], "must be one frame"),
}


@pytest.mark.parametrize(("frames", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_the_socket_goes_on(client, frames, message):
    client.send_multipart(frames)
    assert message in msgpack.unpackb(client.recv())["error"]
    assert call(client, endpoint="ping")["status"] == "ok"


def test_an_unread_key_is_logged(client, server):
    client.send_multipart(request("video", spare=SEEN["video"]["wrist"]))
    assert joined(msgpack.unpackb(client.recv())[0]).shape == (1, 8, 6)
    assert 'ignores these keys: "video/spare"' in server.log()


def test_a_key_beside_the_observation_is_logged(build, folder):
    with serving(build, folder, *FLAGS) as server, connected(server) as client:
        groups, _ = call(client, data={"observation": SEEN, "option": {"noise_seed": 1}}, seed=1)
        assert joined(groups).shape == (1, 8, 6)
        assert 'ignores these keys: "call/seed", "data/option"' in server.log()


def test_a_seed_may_be_a_numpy_scalar_and_beside_a_bare_observation(client, server):
    scalar = {b"nd": False, b"type": "<i8", b"data": np.int64(7).tobytes()}
    wanted, _ = call(client, data={"observation": SEEN, "options": {"noise_seed": 7}})
    assert call(client, data=SEEN | {"options": {"noise_seed": scalar}}) == wanted
    assert '"options"' not in server.log()


def test_envelopes_and_heartbeats(server):
    with connected(
        server, zmq.DEALER, heartbeat_ivl=20, reconnect_ivl=-1, heartbeat_timeout=60_000
    ) as client:
        for route in (b"first", b"second"):
            client.send_multipart([route, b"", msgpack.packb({"endpoint": "reset"})])
            time.sleep(0.05)
        assert [client.recv_multipart() for _ in range(2)] == [
            [b"first", b"", b"\x80"],
            [b"second", b"", b"\x80"],
        ]


@pytest.mark.parametrize(
    ("sent", "ending", "message"),
    [
        (GREETING.replace(b"NULL\0", b"CURVE"), GREETING[-8:], "without PLAIN or CURVE"),
        (GREETING + b"\x06" + b"\x7f" * 8, b"REP", "a command of at most 4096 bytes"),
        (GREETING + READY + b"\x01\x01a" * 17, b"REP", "must follow an empty frame"),
        (GREETING + READY + b"\x04\x09\x04PING\0\0hi\x80", b"\x04\x07\x04PONGhi", "unknown flags"),
    ],
    ids=["mechanism", "command", "envelope", "flags"],
)
def test_a_broken_stream_is_closed(server, sent, ending, message):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as raw:
        raw.sendall(sent)
        assert raw.makefile("rb").read().endswith(ending)
    assert message in server.log()


def test_every_call_needs_the_key_and_kill_stops_the_server(build, folder):
    flags = (*FLAGS, "--api-key", "secret", "--client-timeout", 1)
    with serving(build, folder, *flags) as server, connected(server) as client:
        assert call(client, endpoint="ping", api_token="secret")["status"] == "ok"
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as stranger:
            stranger.sendall(GREETING + READY)
            assert stranger.makefile("rb").read().endswith(b"REP")
        with (
            socket.create_connection(("127.0.0.1", server.port), timeout=30) as caller,
            pytest.raises(ConnectionError),
        ):
            caller.sendall(GREETING + READY)
            for _ in range(300):
                caller.sendall(b"\x01\x00\x00\x01\x80")
                time.sleep(0.1)
        assert "key is missing" in call(client, data={"observation": SEEN})["error"]
        assert "key is wrong" in call(client, endpoint="kill", api_token="secreT")["error"]
        assert call(client, endpoint="kill", api_token="secret") == {}
        assert server.process.wait(30) == 0
        assert "secret" not in server.log()
