"""`ratoon decide` with a model from a hub."""

import pytest
from decide_fixtures import CONTEXT
from mock_hub import MODEL, MockHub

pytest_plugins = ["decide_fixtures"]


@pytest.fixture
def hub(desk, monkeypatch):
    hub = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(desk.folder / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(desk.folder / "cache"))
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    hub.publish({file.name: file.read_bytes() for file in desk.model.iterdir()}, "v2")
    desk.model = MODEL
    yield hub
    hub.close()


def test_a_hub_model_is_fetched_only_for_a_good_request(desk, hub):
    refused = desk.run("--context", CONTEXT, "--revision", "v2", "--max-input-tokens", 9)
    assert (refused.returncode, hub.downloads()) == (2, [])
    assert "too long" in refused.stderr

    fetched = desk.decide("--revision", "v2")
    assert (fetched["model"], fetched["metadata"]["model_revision"]) == (MODEL, hub.refs["v2"])
    hub.requests.clear()
    assert desk.decide("--revision", "v2", "--local-files-only")["answers"] == fetched["answers"]
    assert hub.requests == []


@pytest.mark.parametrize("command", [["decide", "--context", CONTEXT], ["bench", "decide-one"]])
@pytest.mark.parametrize(
    ("flag", "value", "status"), [("--max-context", 999999, 2), ("--device", "cuda:99", 1)]
)
def test_bad_engine_flags_cost_no_download(ratoon, desk, hub, command, flag, value, status):
    run = ratoon(*command, "--model", MODEL, "--revision", "v2", flag, value, cwd=desk.folder)
    assert (run.returncode, hub.downloads()) == (status, [])
    assert run.stderr.startswith(f"ratoon: {flag}: ")


def test_output_spares_the_hub_cache(desk, hub):
    flags = ["--context", CONTEXT, "--revision", "v2", "--output"]
    weights = desk.folder / "cache/models--acme--tiny/snapshots" / hub.refs["v2"] / "model.safetensors"
    assert "a file of the model" in desk.refusal(*flags, weights)
    assert "a file of the model" in desk.refusal(*flags, weights.resolve())
