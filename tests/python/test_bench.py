"""`ratoon bench`, and through it the memory that an engine uses."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from checkpoints import HYBRID, seeded_checkpoint
from reference import require_device


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return seeded_checkpoint(tmp_path_factory.mktemp("model"))


def bench(ratoon, *arguments):
    run = ratoon("bench", *arguments, "--runs", "1", "--json")
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_each_workload_is_one_pass_of_its_stated_size(ratoon, model):
    names = ["decide-one", "decide-triage", "decide-audit", "7+1+2"]
    lines = bench(ratoon, *names, "--model", model, "--device", "cpu")
    assert [line["workload"] for line in lines] == names
    audit = 2048 + sum(16 + 37 * i % 97 for i in range(32))
    assert [line["computed_tokens"] for line in lines] == [256, 1024, audit, 10]
    for line in lines:
        assert (line["device"], line["weights"], line["forward_calls"]) == ("cpu", "auto", 1)
        assert (line["kv_cache"], line["quantised_weights"], line["portable_kernels"]) == ("auto", [], False)
        assert 0 < line["median_ms"] <= line["p99_ms"]
        assert line["peak_bytes"] > 0


def test_session_workloads(ratoon, tmp_path):
    names = ["decode-27b@40", "prefill-27b@30", "append-27b@50"]
    model = seeded_checkpoint(tmp_path, **HYBRID)
    lines = bench(ratoon, *names, "--model", model, "--device", "cpu")
    assert [(line["workload"], line["runs"]) for line in lines] == [(name, 1) for name in names]
    assert ["streamed_median_ms" in line for line in lines] == [False, True, True]
    assert "MTP head" in ratoon("bench", "cycle-27b@9", "--model", model).stderr


@pytest.mark.parametrize("name", ["decide", "512", "1+", "1+0", "1+2x", "+1", "1+99999999999"])
def test_an_unknown_workload_is_refused(ratoon, name):
    run = ratoon("bench", name)
    assert run.returncode == 2
    assert "decide-triage" in run.stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_memory_keeps_to_the_plan_over_a_thousand_shapes(ratoon, tmp_path, device):
    require_device(ratoon, device)
    # Wide enough that the plan, and not the program, is most of the memory.
    model = seeded_checkpoint(tmp_path, intermediate_size=8192, hidden_size=32, num_hidden_layers=2)
    draw = random.Random(0).randint
    shapes = ["+".join(str(draw(1, 12)) for _ in range(draw(2, 6))) for _ in range(1000)]
    # The CPU's planned pages count only once they are touched, so the first request fills them all.
    flags = ["--model", model, "--device", device, "--fused-kernels", "none", "--graph-budget-mb", "32"]
    lines = bench(ratoon, "4032" + "+64" * 65, *shapes, *flags)
    assert 0.9 * lines[0]["planned_bytes"] <= lines[0]["peak_bytes"]
    assert lines[-1]["peak_bytes"] <= 1.1 * lines[0]["planned_bytes"]
    assert lines[-1]["peak_bytes"] - lines[0]["peak_bytes"] < 1 << 19


def test_the_chart_shows_the_manuals_figures():
    root = Path(__file__).resolve().parents[2]
    drawn = subprocess.check_output([sys.executable, root / "bench/chart.py"], text=True)
    assert drawn == (root / "docs/speed.svg").read_text()
