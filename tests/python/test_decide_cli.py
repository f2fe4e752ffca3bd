"""The results, metadata, flags and input sources of `ratoon decide`."""

import json
import os
import re
import resource
import subprocess

import pytest
from decide_fixtures import CONTEXT, EXAMPLES, POSITIONS, QUESTIONS, choice, noul

pytest_plugins = ["decide_fixtures"]

METADATA = """mode device dtype quantised_weights scoring_dtype attention model_revision prompt_format
layout orders temperature branch_batch_size max_context memory_bytes shared_prefix_tokens
question_input_tokens computed_tokens forward_calls generated_tokens answer_encoding answer_token_lengths
cache_storage preparation_ms prefill_ms branch_and_scoring_ms total_ms optimizations"""
OPTIMIZATIONS = """efficient_cache cuda_graphs fused_kernels shared_attention shared_branch_batches
short_branch_batches shared_fallback specialize_short length_aware reordered padded_branch_tokens_before
padded_branch_tokens_after graph_stats graph_entries graph_fallback kernel_fallbacks"""


def results_in(text):
    return [json.loads(result) for result in re.findall(r"^\{$.*?^\}$", text, re.MULTILINE | re.DOTALL)]


def test_each_type_of_answer(desk):
    run = desk.run("--context", CONTEXT)
    result = json.loads(run.stdout)
    assert run.stdout.startswith('{\n  "model": ')
    assert list(result) == ["model", "answers", "probability_status", "metadata"]
    assert result["model"] == str(desk.model)
    assert list(result["answers"]) == list(QUESTIONS)

    team, refund, urgency = (answer["probabilities"] for answer in result["answers"].values())
    assert [list(team), list(refund), list(urgency)] == [
        list(QUESTIONS["team"]["criteria"]),
        ["no", "yes"],
        ["0", "1", "2"],
    ]
    assert [sum(each.values()) for each in (team, refund, urgency)] == pytest.approx([1, 1, 1], abs=1e-9)
    best = max(team, key=team.get)
    assert result["answers"] == {
        "team": {"type": "choice", "probabilities": team, "choice": best, "selected_probability": team[best]},
        "refund": {"type": "noul", "probabilities": refund, "noul": refund["yes"]},
        "urgency": {
            "type": "score",
            "probabilities": urgency,
            "score": pytest.approx(urgency["1"] + 2 * urgency["2"]),
            "legend": dict(zip("012", QUESTIONS["urgency"]["criteria"], strict=True)),
        },
    }
    assert f"1 thread), float32, max context {POSITIONS} tokens" in run.stderr


def test_metadata_reports_what_ran(desk):
    desk.ask(team=QUESTIONS["team"], urgency=QUESTIONS["urgency"])
    result = desk.decide("--show-prompts")
    metadata = result["metadata"]
    prompts = [prompt["token_ids"] for prompt in metadata.pop("prompts").values()]
    shared = next(i for i, (a, b) in enumerate(zip(*prompts, strict=False)) if a != b)
    assert list(metadata) == METADATA.split()
    assert list(metadata["optimizations"]) == OPTIMIZATIONS.split()
    assert result["probability_status"] == "uncalibrated_answer_token_probabilities"
    expected = {
        "mode": "parallel",
        "device": "cpu",
        "dtype": "float32",
        "model_revision": None,
        "shared_prefix_tokens": shared,
        "question_input_tokens": [len(prompt) for prompt in prompts],
        "computed_tokens": sum(map(len, prompts)) - shared,
        "forward_calls": 1,
        "generated_tokens": 0,
        "answer_encoding": {"team": "option_ids", "urgency": "option_ids"},
        "answer_token_lengths": {"team": [1, 1, 1, 1], "urgency": [1, 1, 1]},
        "cache_storage": "shared_prefix_with_private_suffixes",
    }
    assert {key: metadata[key] for key in expected} == expected
    assert metadata["total_ms"] >= metadata["preparation_ms"] + metadata["branch_and_scoring_ms"] > 0


def test_metadata_of_labels_with_several_tokens(desk):
    desk.ask(long=choice("lost or stolen", "broken"), short=choice("x", "y"))
    result = desk.decide("--answer-encoding", "labels")
    metadata = result["metadata"]
    assert result["probability_status"] == "uncalibrated_candidate_sequence_probabilities"
    assert metadata["answer_encoding"] == dict.fromkeys(["long", "short"], "literal_label_tokens")
    assert metadata["cache_storage"] == "per_question_prompt_reused_across_label_continuations"
    assert metadata["single_token_fields"] == ["short"]
    assert metadata["full_vocabulary_projection_positions"] >= max(metadata["answer_token_lengths"]["long"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--mode independent", {"mode": "independent", "shared_prefix_tokens": 0, "forward_calls": 4}),
        ("--mode independent", {"shared_fallback": "the mode is independent"}),
        ("--shared-attention on", {"shared_attention": "on", "shared_branch_batches": 1}),
        ("--shared-attention off", {"cache_storage": "physically_repeated_per_active_branch"}),
        ("--shared-attention off", {"shared_branch_batches": 0, "branch_batch_size": 8}),
        ("--branch-batch-size 2", {"branch_batch_size": 2, "shared_branch_batches": 2, "reordered": True}),
        ("--branch-batch-size 2 --no-length-grouping", {"length_aware": False, "reordered": False}),
        ("--no-length-grouping --length-grouping", {"length_aware": True}),
        ("--no-short-attention", {"specialize_short": False, "short_branch_batches": 0}),
        ("--fused-kernels none", {"fused_kernels": []}),
        ("--fused-kernels swiglu rope", {"fused_kernels": ["swiglu", "rope"]}),
        (
            "--fused-kernels rmsnorm,swiglu --fused-kernels rope",
            {"fused_kernels": ["rmsnorm", "swiglu", "rope"]},
        ),
        ("--cuda-graphs --max-graphs 2 --graph-budget-mb 9", {"cuda_graphs": False, "graph_entries": 0}),
        ("--max-context 2000", {"max_context": 2000}),
        ("--weights int8", {"quantised_weights": ["int8"]}),
        ("--dtype bfloat16 --warmup", {"dtype": "bfloat16", "scoring_dtype": "float32"}),
    ],
)
def test_flags_reach_the_engine(desk, flags, expected):
    desk.ask(a=noul("Is it? " * 30), b=noul("Was it?"), c=noul("Will it? " * 30), d=noul("Can it?"))
    metadata = desk.decide(*flags.split())["metadata"]
    metadata |= metadata["optimizations"]
    assert {key: metadata[key] for key in expected} == expected


def test_label_mass_is_given_on_request(desk):
    plain, answers = desk.decide()["answers"], desk.decide("--label-mass")["answers"]
    for name, answer in answers.items():
        assert 0 < answer.pop("label_mass") < 1
        assert answer["probabilities"] == pytest.approx(plain[name]["probabilities"], abs=1e-6)


def test_255_options(desk):
    labels = [f"n{i}" for i in range(255)]
    desk.ask(many=choice(*labels), levels={"type": "score", "instructions": "?", "criteria": ["x"] * 255})
    result = desk.decide("--show-prompts")
    assert list(result["answers"]["many"]["probabilities"]) == labels
    for name, answer in result["answers"].items():
        assert sum(answer["probabilities"].values()) == pytest.approx(1)
        assert len({tuple(ids) for ids in result["metadata"]["prompts"][name]["candidate_ids"]}) == 255


def test_1024_questions(desk):
    questions = {f"q{i}": noul(f"{i}?") for i in reversed(range(1024))}
    desk.ask(**questions)
    answers = desk.decide()["answers"]
    assert list(answers) == list(questions)
    desk.ask(q7=questions["q7"])
    assert desk.decide()["answers"]["q7"] == answers["q7"]


def test_every_source_of_a_context_gives_the_same_answers(desk):
    expected = desk.decide()["answers"]
    both = desk.write("both.json", {"context": CONTEXT, "questions": QUESTIONS})
    for args in (
        ["--context-file", desk.write("context.txt", CONTEXT + "\n")],
        ["--context-file", "-"],
        ["--request", desk.write("request.json", {"context": CONTEXT})],
        ["--input", both],
        ["--workflow", both],
    ):
        assert desk.result(*args, input=CONTEXT)["answers"] == expected, args
    assert desk.result("--workflow", both, "--context", "Another")["answers"] != expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_saved_on_windows_read_as_clean_ones(desk, encoding):
    def saved(name, text):
        return desk.write(name, text.replace("\n", "\r\n").encode(encoding))

    text = "Größe: 大\nCharged twice 🙁"
    expected = desk.result("--context", text)["answers"]
    saved("workflow.json", (EXAMPLES / "refund.json").read_text())
    request = saved("request.json", json.dumps({"context": text}, indent=2, ensure_ascii=False))
    assert desk.result("--request", request)["answers"] == expected
    assert desk.result("--context", text.replace("\n", "\r\n"))["answers"] == expected
    assert desk.result("--context-file", saved("context.txt", text + "\n"))["answers"] == expected


def test_interactive_requests_are_independent(desk):
    script = (
        "Line one\n\nLine two\n/run\n\nIs it raining?\n\n" + f"{CONTEXT}\n/run\n\n\n\n/quit\nNot read\n/run\n"
    )
    request = {"context": "Line one\n\nLine two", "prompts": {"refund": "Is it raining?"}}
    expected = [desk.result("--request", desk.write("request.json", request)), desk.decide()]
    for typed in (script, "\ufeff" + script.replace("\n", "\r\n")):
        run = desk.run("--interactive", "--output", "last.json", input=typed)
        results = results_in(run.stdout)
        assert run.returncode == 0
        assert [result["answers"] for result in results] == [result["answers"] for result in expected]
        assert json.loads((desk.folder / "last.json").read_text()) == results[-1]


def test_interactive_outlives_bad_requests(desk):
    desk.ask(q={"type": "noul"})
    requests = [
        b"/run",
        b"~ " * 900 + b"\n/run\nIs it?",
        b"\xff\n/run\nIs it?",
        b"A\n/run\n",
        b"A\n/run\nIs it?",
    ]
    run = desk.run("--interactive", "--max-input-tokens", 600, input=b"\n".join([*requests, b"Unfinished"]))
    assert (run.returncode, len(results_in(run.stdout))) == (0, 1)
    assert re.search("must not be blank.*too long.*UTF-8.*is required.*did not run", run.stderr, re.DOTALL)


def test_output_holds_what_was_printed(desk):
    for context in ("First", "Second"):
        run = desk.run("--context", context, "--output", "new/folder/result.json")
        assert (desk.folder / "new/folder/result.json").read_text() == run.stdout != ""


def test_a_full_disk_leaves_the_old_output_whole(desk, build):
    desk.write("result.json", "old")
    run = subprocess.run(
        [build / "ratoon", *desk.command("--context", CONTEXT, "--output", "result.json")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        cwd=desk.folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 1
    assert "result.json: cannot be written" in run.stderr
    assert "answers" in json.loads(run.stdout)
    assert (desk.folder / "result.json").read_text() == "old"
    assert {file.name for file in desk.folder.iterdir()} == {"result.json", "workflow.json"}


def test_a_failed_write_to_standard_output_is_reported(desk, build):
    reader, writer = os.pipe()
    os.close(reader)
    command = [build / "ratoon", *desk.command("--context", CONTEXT)]
    run = subprocess.run(command, cwd=desk.folder, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert run.returncode == 1
    assert b"standard output: cannot be written" in run.stderr


def test_info_says_what_the_flags_choose(ratoon):
    run = ratoon("info", "--device", "cpu", "--threads", 3, "--weights", "auto", "--kv-cache", "auto")
    assert re.search(r"^chosen: cpu \([\w-]+, 3 threads\), float32$", run.stdout, re.MULTILINE)


def test_info_and_version(ratoon):
    info, version = ratoon("info"), ratoon("--version")
    assert (info.returncode, version.returncode) == (0, 0)
    assert re.fullmatch(r"ratoon \d+\.\d+\.\d+\n", version.stdout)
    assert info.stdout.startswith(version.stdout)
    assert re.search("^cpu", info.stdout, re.MULTILINE)


def test_the_manual_has_every_flag_of_the_help(ratoon):
    def flags_in(text):
        return set(re.findall(r"--(?:\[no-\])?[a-z][a-z-]+", text))

    flags = flags_in(ratoon("decide", "--help").stdout)
    assert "--[no-]cuda-graphs" in flags
    pages = [EXAMPLES.parent / f"docs/{name}.md" for name in ("decide", "bulk", "tables")]
    assert flags - flags_in("".join(page.read_text() for page in pages)) == set()
