"""What the tests of a served workflow share: its calibration, and a client.

Tests import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import urllib.error
import urllib.request

import pytest
from decide_fixtures import EXAMPLES
from servers import DEVICE, serving

KEY = "a-test-key"
SAME = 1e-6 if DEVICE == "cpu" else 2e-2  # a GPU sums in other orders, and in 16 bits
SMALL = ["--threads", 1, "--cache-mb", 64]
WORKFLOW = EXAMPLES / "refund.json"
# A seeded model's own fit would be nearly flat, and trust no answer. Here `team` always needs review.
CORRECTIONS = {
    "team": {
        "temperature": 2,
        "threshold": None,
        "biases": {"shipping": 0, "billing": 0.5, "technical": 4, "other": -1},
    },
    "refund": {"temperature": 0.5, "threshold": 0.5, "biases": {"no": 0, "yes": 1}},
    "urgency": {"temperature": 3, "threshold": 0.99, "biases": {"0": -1, "1": 0, "2": 1}},
}


def send(server, path, body=None, key=KEY):
    """The status and the JSON of the response."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(server.url + path, data, {"Authorization": f"Bearer {key}"})
    try:
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def decided(server, **body):
    status, reply = send(server, "/v1/systemone", body)
    assert status == 200, reply
    return reply


def calibrate(ratoon, model, folder, *flags):
    """Writes a calibration of WORKFLOW that has CORRECTIONS."""
    teams = list(CORRECTIONS["team"]["biases"])
    rows = [f"Ticket {i},{teams[i % 4]},{'yes' if i % 5 else 'no'},{i % 3}\n" for i in range(100)]
    (folder / "rows.csv").write_text("".join(["context,team,refund,urgency\n", *rows]))
    file = folder / "calibration.json"
    files = ["--workflow", WORKFLOW, "--batch", folder / "rows.csv", "--output", file]
    run = ratoon("calibrate", "--model", model, "--device", "cpu", "--threads", 1, *files, *flags)
    assert run.returncode == 0, run.stderr
    file.write_text(json.dumps(json.loads(file.read_text()) | {"corrections": CORRECTIONS}))
    return file


@pytest.fixture(scope="session")
def refund_calibration(ratoon, desk_model, tmp_path_factory):
    return calibrate(ratoon, desk_model, tmp_path_factory.mktemp("calibration"))


@pytest.fixture(scope="module")
def calibrated_server(build, desk_model, refund_calibration):
    with serving(build, desk_model, *SMALL, "--calibration", refund_calibration, "--api-key", KEY) as server:
        yield server


@pytest.fixture(scope="module")
def plain_server(build, desk_model):
    with serving(build, desk_model, *SMALL) as server:
        yield server
