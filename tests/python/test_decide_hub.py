"""`ratoon decide` with a model from a hub."""

import pytest
from decide_fixtures import CONTEXT
from mock_hub import MODEL

pytest_plugins = ["decide_fixtures"]


def test_a_hub_model_is_fetched_only_for_a_good_request(desk, desk_hub):
    refused = desk.run("--context", CONTEXT, "--revision", "v2", "--max-input-tokens", 9)
    assert (refused.returncode, desk_hub.downloads()) == (2, [])
    assert "too long" in refused.stderr

    fetched = desk.decide("--revision", "v2")
    assert (fetched["model"], fetched["metadata"]["model_revision"]) == (MODEL, desk_hub.refs["v2"])
    desk_hub.requests.clear()
    assert desk.decide("--revision", "v2", "--local-files-only")["answers"] == fetched["answers"]
    assert desk_hub.requests == []


@pytest.mark.parametrize("command", [["decide", "--context", CONTEXT], ["bench", "decide-one"]])
@pytest.mark.parametrize(
    ("flag", "value", "status"), [("--max-context", 999999, 2), ("--device", "cuda:99", 1)]
)
def test_bad_engine_flags_cost_no_download(ratoon, desk, desk_hub, command, flag, value, status):
    run = ratoon(*command, "--model", MODEL, "--revision", "v2", flag, value, cwd=desk.folder)
    assert (run.returncode, desk_hub.downloads()) == (status, [])
    assert run.stderr.startswith(f"ratoon: {flag}: ")


def test_output_spares_the_hub_cache(desk, desk_hub):
    flags = ["--context", CONTEXT, "--revision", "v2", "--output"]
    weights = desk.folder / "cache/models--acme--tiny/snapshots" / desk_hub.refs["v2"] / "model.safetensors"
    assert "a file of the model" in desk.refusal(*flags, weights)
    assert "a file of the model" in desk.refusal(*flags, weights.resolve())
