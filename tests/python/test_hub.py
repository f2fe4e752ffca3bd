"""Finding and downloading checkpoints, against a mock hub."""

import json
import os
import random
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from mock_hub import MODEL, MockHub, etag_of

WEIGHTS = random.Random(0).randbytes(1_500_000)
TEXT_FILES = {"config.json": b'{"a": 1}', "tokenizer.json": b'{"b": 2}', "tokenizer_config.json": b"{}"}
FILES = TEXT_FILES | {"model.safetensors": WEIGHTS}


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()
    }


def cut_after(count):
    return lambda handler, data: handler.send_part(data, count)


def status(code):
    return lambda handler, data: handler.reply(code)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Client:
    """Runs find_checkpoint in a home of its own, with none of the caller's settings."""

    def __init__(self, program, home, endpoint):
        self.program = program
        self.env = {"HOME": home, "HF_ENDPOINT": endpoint}
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--acme--tiny"
        self.draft = self.repo / "blobs" / f"{etag_of('model.safetensors', WEIGHTS)}.incomplete"

    def start(self, *args, model=MODEL, **env):
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([self.program, model, *args], env=self.env | env, text=True, **pipes)

    def finish(self, child, status):
        out, self.messages = child.communicate(timeout=120)
        assert child.returncode == status, self.messages
        return out

    def find(self, *args, **options):
        folder, self.commit = self.finish(self.start(*args, **options), 0).splitlines()
        return Path(folder)

    def fail(self, status, *args, **options):
        self.finish(self.start(*args, **options), status)
        return self.messages

    def has_weights(self):
        return any(self.repo.glob("snapshots/*/model.safetensors")) or self.draft.with_suffix("").exists()


@pytest.fixture
def hub():
    hub = MockHub()
    hub.publish(FILES | {"modeling_tiny.py": b"print()", "pytorch_model.bin": b"pickle"})
    yield hub
    hub.close()


@pytest.fixture
def client(build, hub, tmp_path):
    return Client(build / "find_checkpoint", tmp_path, hub.url)


def test_downloads_only_what_is_needed_and_only_once(hub, client):
    folder = client.find()
    assert client.commit == hub.refs["main"]
    assert folder == client.repo / "snapshots" / client.commit
    assert contents(folder) == FILES
    assert "model.safetensors: 100% of 1.5 MB" in client.messages

    hub.requests.clear()
    assert client.find() == folder
    assert [request.method for request in hub.requests] == ["HEAD"]
    assert client.messages == ""


def test_progress_can_be_turned_off(client, tmp_path):
    client.find("--quiet")
    assert client.messages == ""
    client.find(HF_HOME=tmp_path / "other", HF_HUB_DISABLE_PROGRESS_BARS="1")
    assert client.messages == ""


def test_the_weights_can_wait(client):
    assert contents(client.find("--without-weights")) == TEXT_FILES
    assert "model.safetensors is not in the cache" in client.fail(2, "--local-files-only")
    assert contents(client.find()) == FILES


def sharded(*names):
    index = {"weight_map": {f"tensor{i}": name for i, name in enumerate(names)}}
    return TEXT_FILES | {"model.safetensors.index.json": json.dumps(index).encode()}


def test_downloads_the_shards_that_the_index_lists(hub, client):
    shards = {"model-1.safetensors": b"one", "more parts/model-2.safetensors": b"two"}
    hub.publish(sharded(*shards) | shards | {"consolidated.safetensors": b"unused"})
    assert contents(client.find()) == sharded(*shards) | shards


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tiny.gguf": b"x"}, "has no config.json"),
        (TEXT_FILES | {"pytorch_model.bin": b"x"}, "name a checkpoint with safetensors weights"),
        (sharded("absent.safetensors"), "lists absent.safetensors, which the hub does not have"),
        (sharded("../outside.safetensors"), "must name a file inside the checkpoint's folder"),
    ],
)
def test_explains_a_repository_that_cannot_be_loaded(hub, client, files, message):
    hub.publish(files)
    assert message in client.fail(2)


def test_the_cache_is_where_the_variables_say(client, tmp_path):
    env = {}
    for name, below in [("XDG_CACHE_HOME", "huggingface/hub"), ("HF_HOME", "hub"), ("HF_HUB_CACHE", "")]:
        env[name] = f"~/{name}"
        assert client.find(**env).parents[2] == tmp_path / name / below


def test_the_cache_is_interchangeable_with_huggingface_hub(hub, client, tmp_path):
    theirs = tmp_path / "theirs"
    ours = client.find()
    script = f"""
import huggingface_hub as hf
for name in {list(FILES)}:
    hf.hf_hub_download("{MODEL}", name, cache_dir="{theirs}")
assert not hf.scan_cache_dir().warnings
print(hf.snapshot_download("{MODEL}", local_files_only=True))
"""
    env = client.env | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() == str(ours)

    hub.requests.clear()
    folder = client.find("--local-files-only", HF_HUB_CACHE=theirs)
    assert contents(folder) == FILES
    assert [(folder / name).readlink() for name in FILES] == [(ours / name).readlink() for name in FILES]
    client.find(HF_HUB_CACHE=theirs)
    assert {request.method for request in hub.requests} == {"HEAD"}


@pytest.mark.parametrize("ref", ["v1.0", "refs/pr/7"])
def test_a_revision_is_fetched_and_remembered(hub, client, ref):
    commit = hub.publish(FILES | {"config.json": b"{}"}, ref)
    folder = client.find("--revision", ref)
    assert (folder.name, (folder / "config.json").read_bytes()) == (commit, b"{}")

    hub.requests.clear()
    assert client.find("--revision", ref, "--local-files-only") == folder
    assert client.find("--revision", commit) == folder
    assert hub.requests == []


def test_a_new_commit_reuses_unchanged_files(hub, client):
    old = client.find()
    commit = hub.publish(FILES | {"config.json": b"{}"})
    assert contents(client.find()) == FILES | {"config.json": b"{}"}
    assert (client.repo / "refs/main").read_text() == commit
    assert hub.downloads() == [0]
    assert contents(old) == FILES


def test_follows_a_renamed_model(hub, client):
    hub.former_names = ["acme/old"]
    assert contents(client.find(model="acme/old")) == FILES


def test_offline_uses_the_cache_and_never_the_hub(hub, client):
    assert "run once without --local-files-only" in client.fail(2, "--local-files-only")
    assert "run once without HF_HUB_OFFLINE" in client.fail(2, HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_an_outage_matters_only_without_a_cached_copy(hub, client, tmp_path):
    folder = client.find()
    hub.outage = 503
    assert client.find() == folder
    assert "Using the cached copy" in client.messages
    assert "the hub cannot be reached" in client.fail(1, HF_HOME=tmp_path / "empty")


def test_a_folder_is_used_as_it_is(hub, client, tmp_path):
    (tmp_path / "model").mkdir()
    assert (client.find(model="~/model"), client.commit) == (tmp_path / "model", "")
    assert "no such folder" in client.fail(2, model=tmp_path / "absent")
    assert "is a file; name the folder" in client.fail(2, model=__file__)
    assert hub.requests == []


def test_names_what_is_wrong_with_a_request(hub, client):
    assert "acme/typo: no such folder" in client.fail(2, model="acme/typo")
    assert 'has no revision "v9"' in client.fail(2, "--revision", "v9")
    assert "is not the name of a branch" in client.fail(2, "--revision", "../main")
    assert "HF_ENDPOINT must start with" in client.fail(2, HF_ENDPOINT=hub.url.removeprefix("http://"))
    assert not client.cache.exists()


def test_the_token_goes_to_the_hub_and_nowhere_else(hub, client):
    hub.token = "hf_secret"
    assert "gated" in client.fail(2)
    assert "set HF_TOKEN" in client.messages
    assert "hf_wrong" not in client.fail(2, HF_TOKEN="hf_wrong")

    hub.requests.clear()
    assert contents(client.find(HF_TOKEN="hf_secret\r\n")) == FILES
    seen = {(request.server, request.authorization) for request in hub.requests}
    assert seen == {("hub", "Bearer hf_secret"), ("storage", None)}


def test_uses_the_token_that_a_login_saved(hub, client, tmp_path):
    hub.token = "hf_secret"
    (tmp_path / "token").write_text("hf_secret\n")
    assert "gated" in client.fail(2, HF_HOME=tmp_path, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert contents(client.find(HF_HOME=tmp_path)) == FILES


def test_resumes_whenever_the_connection_breaks(hub, client):
    hub.faults = [*[cut_after(200_000)] * 5, status(503)]
    assert contents(client.find()) == FILES
    assert hub.downloads() == [0, 200_000, 400_000, 600_000, 800_000, 1_000_000, 1_000_000]


def test_starts_again_if_the_server_cannot_resume(hub, client):
    hub.faults = [cut_after(200_000)]
    hub.resumes = False
    assert contents(client.find()) == FILES
    assert hub.downloads() == [0, 200_000]


def test_gives_up_on_a_dead_server_and_resumes_in_the_next_run(hub, client):
    hub.faults = [cut_after(700_000), *[status(500)] * 3]
    assert "stopped at 0.7 MB" in client.fail(1)
    assert not client.has_weights()
    assert contents(client.find()) == FILES
    assert hub.downloads()[-1] == 700_000


def test_a_blocked_download_is_not_blamed_on_the_name(hub, client):
    hub.faults = [status(403)]
    assert "holds model.safetensors answered with HTTP status 403" in client.fail(1)


@pytest.mark.parametrize(
    ("served", "message"),
    [(WEIGHTS[::-1], "does not match its checksum"), (WEIGHTS + b"x", "is longer than")],
    ids=["altered", "longer"],
)
def test_wrong_bytes_never_reach_the_cache(hub, client, served, message):
    hub.faults = [lambda handler, data: handler.send_file(served)]
    assert message in client.fail(1)
    assert not client.has_weights()
    assert contents(client.find()) == FILES


def test_recovers_from_damage_to_the_cache(hub, client):
    client.draft.parent.mkdir(parents=True)
    client.draft.write_bytes(b"not the start of the weights")
    folder = client.find()
    assert contents(folder) == FILES

    (folder / "model.safetensors").resolve().unlink()
    os.truncate(folder / "tokenizer.json", 1)
    (folder / "tokenizer.json").unlink()
    assert contents(client.find()) == FILES


@pytest.fixture
def stalled(hub, client):
    """A run whose download has paused part of the way, and the event that ends the pause."""
    release = threading.Event()

    def stall(handler, data):
        handler.send_part(data, 600_000)
        release.wait(60)

    hub.faults = [stall]
    with client.start() as child:
        wait_until(lambda: client.draft.exists() and client.draft.stat().st_size == 600_000)
        yield child, release
        release.set()


def test_a_silent_server_is_given_up_on(hub, client):
    release = threading.Event()
    hub.faults = [lambda handler, data: release.wait(60)]
    assert contents(client.find(HF_HUB_DOWNLOAD_TIMEOUT="1")) == FILES
    assert hub.downloads() == [0, 0]
    release.set()


@pytest.mark.parametrize("first_is_killed", [False, True])
def test_two_runs_at_once_share_one_download(hub, client, stalled, first_is_killed):
    first, release = stalled
    second = client.start()
    assert "Waiting for another process" in second.stderr.readline()
    assert not client.has_weights()

    if first_is_killed:
        first.kill()
    else:
        release.set()
        client.finish(first, 0)
    assert contents(Path(client.finish(second, 0).splitlines()[0])) == FILES
    assert hub.downloads() == [0, 600_000]


def test_many_runs_can_start_together(hub, client):
    children = [client.start() for _ in range(6)]
    (folder,) = {client.finish(child, 0).splitlines()[0] for child in children}
    assert contents(Path(folder)) == FILES
    assert hub.downloads() == [0]


def test_a_full_disk_leaves_no_half_file(hub, client, stalled):
    child, release = stalled
    resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (900_000, 900_000))
    release.set()
    client.finish(child, 1)
    assert "cannot be written" in client.messages
    assert not client.has_weights()

    assert contents(client.find()) == FILES
    assert hub.downloads() == [0, 600_000, 900_000]
