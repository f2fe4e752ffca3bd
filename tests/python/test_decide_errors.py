"""Bad input exits with 2 and a message that names the file, the field and the rule."""

import json

import pytest
from decide_fixtures import CONTEXT, POSITIONS, choice, noul

pytest_plugins = ["decide_fixtures"]


@pytest.fixture
def early(desk):
    """A desk whose model is an empty folder, for what must be refused before the model is read."""
    desk.model = desk.folder / "empty"
    desk.model.mkdir()
    return desk


@pytest.fixture
def weightless(desk):
    """The same for what takes the tokenizer, but must be refused before the weights are opened."""
    (desk.own_model() / "model.safetensors").write_bytes(b"not weights")
    return desk


def score(criteria):
    return {"type": "score", "instructions": "How much?", "criteria": criteria}


def short_id(value):
    return str(value)[:50]


@pytest.mark.parametrize(
    ("workflow", "message"),
    [
        ("", "is empty"),
        ('{"questions": {', "invalid JSON at line 1, column 16"),
        ('{"questions":\n{"q": {"type": "noul",}}}', "invalid JSON at line 2"),
        ('{"questions": {"q": {"type": "noul"}, "q": {"type": "noul"}}}', 'duplicate key "q" in questions'),
        (
            '{"questions": {"q": {"criteria": {"a": "1", "a": "2"}}}}',
            'duplicate key "a" in questions.q.criteria',
        ),
        ("[" * 100_000, "JSON may be nested at most"),
        (b'{"questions": {"caf\xe9": {}}}', "line 1: byte 0xE9 is not valid UTF-8"),
        ([], "must be an object, got []"),
        ({}, "questions: is required"),
        ({"questions": [noul()]}, "questions: must be an object"),
        ({"questions": {}}, "questions: must have 1 to 1024 entries, got 0"),
        (
            {"questions": dict.fromkeys(range(1025), noul())},
            "questions: must have 1 to 1024 entries, got 1025",
        ),
        ({"questions": {" ": noul()}}, 'questions." ": a name must not be blank'),
        ({"questions": {"q": noul()}, "context": 7}, "context: must be a string, got 7"),
    ],
    ids=short_id,
)
def test_a_bad_workflow(early, workflow, message):
    assert f"w.json: {message}" in early.refusal(
        "--context", CONTEXT, "--workflow", early.write("w.json", workflow)
    )


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("Is it?", ": must be an object"),
        ({"instructions": "?"}, ".type: is required"),
        ({"type": "box", "instructions": "?"}, '.type: must be choice, noul or score, got "box"'),
        ({"type": None, "instructions": "?"}, ".type: must be choice, noul or score, got null"),
        (noul() | {"options": []}, ': unknown key "options"'),
        (noul() | {"criteria": {}}, ".criteria: a noul takes none"),
        ({"type": "noul"}, ".instructions: is required"),
        (noul(None), ".instructions: must be a string, got null"),
        (noul(""), ".instructions: must not be blank"),
        (noul("\u00a0\n"), ".instructions: must not be blank"),
        ({"type": "choice", "instructions": "?"}, ".criteria: is required"),
        (choice(), ".criteria: must have 2 to 255 entries, got 0"),
        (choice("a"), ".criteria: must have 2 to 255 entries, got 1"),
        (choice(*range(256)), ".criteria: must have 2 to 255 entries, got 256"),
        (choice("a", ""), '.criteria."": a label must not be blank'),
        (choice() | {"criteria": ["a", "b"]}, ".criteria: a choice takes an object"),
        (choice() | {"criteria": {"a": "x", "b": None}}, ".criteria.b: must be a string, got null"),
        (choice() | {"criteria": {"a": "x", "b": " "}}, ".criteria.b: must not be blank"),
        (score([]), ".criteria: must have 2 to 255 entries, got 0"),
        (score({"0": "Low", "1": "High"}), ".criteria: a score takes an array"),
        (score(["Low", 2]), ".criteria[1]: must be a string, got 2"),
        (score(["", "High"]), ".criteria[0]: must not be blank"),
    ],
    ids=short_id,
)
def test_a_bad_question(early, question, message):
    early.ask(good=noul(), q=question)
    assert f"workflow.json: questions.q{message}" in early.refusal("--context", CONTEXT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"context": "a", "context": "b"}', 'duplicate key "context"'),
        ('{"context": "\\ud800"}', "invalid JSON"),
        ({}, "context: is required"),
        ({"context": ""}, "context: must not be blank"),
        ({"context": ["a"]}, "context: must be a string"),
        ({"context": "a", "state": "b"}, 'unknown key "state"'),
        ({"messages": []}, "messages: must be a non-empty array"),
        ({"messages": ["Hi"]}, "messages[0]: must be an object"),
        ({"messages": [{"role": "user"}]}, "messages[0].content: is required"),
        ({"messages": [{"role": "user", "content": None}]}, "messages[0].content: must be a string"),
        ({"messages": [{"role": "bot", "content": "Hi"}]}, "messages[0].role: must be one of system, "),
        ({"messages": [{"role": "user", "content": "Hi", "name": "Al"}]}, 'messages[0]: unknown key "name"'),
        (
            {"context": "a", "prompt": "?"},
            "prompt: needs a workflow of one question, but workflow.json has 3",
        ),
        ({"context": "a", "prompt": "?", "prompts": {"team": "?"}}, "prompt: cannot be given together"),
        ({"context": "a", "prompts": ["?"]}, "prompts: must be an object"),
        (
            {"context": "a", "prompts": {"tema": "?"}},
            "prompts.tema: workflow.json has no question of this name",
        ),
        ({"context": "a", "prompts": {"team": ""}}, "prompts.team: must not be blank"),
    ],
    ids=short_id,
)
def test_a_bad_request(early, content, message):
    assert f"r.json: {message}" in early.refusal("--request", early.write("r.json", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\r\n", "context: must not be blank"),
        (b"one\ncaf\xe9", "line 2: byte 0xE9 is not valid UTF-8"),
        (b"%PDF-1.7 and so on\x00", "line 1: a zero byte"),
    ],
)
def test_a_bad_context_file(early, content, message):
    assert f"c.txt: {message}" in early.refusal("--context-file", early.write("c.txt", content))
    assert f"standard input: {message}" in early.refusal("--context-file", "-", input=content)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to decide about"),
        ("--context", "--context"),
        ("--context I was charged", 'unexpected argument "was"; put quotes around text'),
        ("--context= --label-mass", "context: must not be blank"),
        ("--context a --cuda-graphs=maybe", "cuda-graphs"),
        ("--context a --label-mass=no", "label-mass"),
        ("--context a --output workflow.json/out", "--output: workflow.json/out cannot be written"),
        ("--context-file missing.txt", "missing.txt"),
        ("--context-file workflow.json --prompt ?", "command line: prompt: needs a workflow of one question"),
        ("--context a --workflow empty", "empty: "),
        ("--input workflow.json", "workflow.json: context: is required with --input"),
        ("--context a --request r.json", "--context cannot be given together with --request"),
        ("--context-file c.txt --interactive", "--context-file cannot be given together with --interactive"),
        ("--interactive --prompt ?", "--prompt cannot be given together with --interactive"),
        ("--input a --workflow b", "--workflow cannot be given together with --input"),
        ("--context a --attention sdpa", "unknown flag --attention"),
        ("--context a --mode fast", '--mode: must be one of parallel, independent, got "fast"'),
        ("--context a --dtype int8", "--dtype: must be one of auto, float32, float16, bfloat16"),
        ("--context a --device tpu", "--device: "),
        ("--context a --context b", "--context: may be given once"),
        ("--request a --request b", "--request: may be given once"),
        ("--context a --revision v2", 'is a folder, which has no revision "v2"'),
        ("--context a --threads 0", "--threads: must be a whole number from 1 to 1024"),
        ("--context a --threads 100000", "--threads: must be a whole number from 1 to 1024"),
        ("--context a --fused-kernels gelu", "--fused-kernels: "),
        ("--context a --fused-kernels none rope", "--fused-kernels: none must stand alone"),
        ("--context a --branch-batch-size 0", "--branch-batch-size: must be a whole number from 1"),
        ("--context a --max-input-tokens 2k", "--max-input-tokens: must be a whole number from 1"),
        ("--context a --threads 99999999999", "--threads: must be a whole number from 1"),
        ("--context a --output empty", '--output: must name a file, but "empty" is a folder'),
        ("--context a --output ./workflow.json", "would overwrite the input workflow.json"),
    ],
)
def test_bad_usage(early, flags, message):
    assert message in early.refusal(*flags.split())


@pytest.mark.parametrize("flag", ["--context", "--workflow", "--model", "--output", "--chat-template"])
def test_an_empty_value_does_not_pass_for_the_default(early, flag):
    assert f"{flag[2:]}: must not be " in early.refusal(flag, "")


@pytest.mark.parametrize("name", ["model/model.safetensors", "model/config.json", "link"])
def test_output_spares_the_checkpoint(desk, name):
    (desk.folder / "link").symlink_to(desk.own_model() / "tokenizer.json")
    assert "a file of the model" in desk.refusal("--context", CONTEXT, "--output", name)
    desk.decide("--output", "model/result.json")


def test_no_workflow(early):
    (early.folder / "workflow.json").unlink()
    assert "workflow.json: no such file; name the file of questions with --workflow" in early.refusal()


@pytest.mark.parametrize("args", [[], ["decied"], ["info", "extra"]])
def test_a_missing_or_unknown_command(ratoon, args):
    run = ratoon(*args)
    assert (run.returncode, run.stdout) == (2, "")
    assert "--help" in run.stderr


@pytest.mark.parametrize("flag", ["--max-input-tokens", "--max-context"])
def test_a_prompt_and_its_answer_may_just_fit(desk, flag):
    desk.ask(q=choice("lost or stolen", "broken"))
    labels = ["--answer-encoding", "labels"]
    metadata = desk.decide(*labels)["metadata"]
    needed = metadata["question_input_tokens"][0] + max(metadata["answer_token_lengths"]["q"]) - 1
    assert "q" in desk.decide(*labels, flag, needed)["answers"]
    message = desk.refusal("--context", CONTEXT, *labels, flag, needed - 1)
    assert f"over the limit of {needed - 1}" in message
    assert flag in message


def test_a_context_longer_than_the_model_takes(weightless):
    message = weightless.refusal("--context-file", weightless.write("long.txt", "~ " * POSITIONS))
    assert 'long.txt: context: too long: with question "team" of workflow.json' in message
    assert f"over the limit of {POSITIONS}" in message


def test_labels_that_cannot_be_scored(weightless):
    flags = ["--context", CONTEXT, "--answer-encoding", "labels"]
    weightless.ask(q=choice("a", "1 2 3 4"))
    message = weightless.refusal(*flags, "--max-label-tokens", 3)
    assert 'workflow.json: questions.q.criteria: the answer "1 2 3 4" has' in message
    assert "over the limit of 3 (--max-label-tokens)" in message

    tokenizer = json.loads((weightless.model / "tokenizer.json").read_text())
    weightless.write("model/tokenizer.json", tokenizer | {"normalizer": {"type": "NFC"}})
    weightless.ask(q=choice("\u00e9", "e\u0301"))
    assert "questions.q.criteria: answers must differ" in weightless.refusal(*flags)


@pytest.mark.parametrize(
    ("template", "message"), [("{% if %}", "own.jinja"), ("Hello", "must show the user's message")]
)
def test_a_bad_chat_template(weightless, template, message):
    name = weightless.write("own.jinja", template)
    assert message in weightless.refusal("--context", CONTEXT, "--chat-template", name)


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, ["config.json", "mamba"]),
        ({"hidden_size": "wide"}, ["config.json", "hidden_size"]),
        ({"intermediate_size": 1000}, ["model.safetensors", "mlp.", "1000"]),
        ({"vocab_size": 10}, ["tokenizer.json", "vocab_size"]),
    ],
)
def test_a_bad_config(desk, change, parts):
    config = json.loads((desk.own_model() / "config.json").read_text())
    desk.write("model/config.json", config | change)
    message = desk.refusal("--context", CONTEXT)
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_or_missing_file_of_the_checkpoint(desk, name):
    file = desk.own_model() / name
    file.write_bytes(file.read_bytes()[:-9])
    assert name in desk.refusal("--context", CONTEXT)
    file.unlink()
    assert name in desk.refusal("--context", CONTEXT)


def test_a_header_that_disagrees_with_the_data(desk):
    file = desk.own_model() / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b'"F32"', b'"F16"', 1))
    message = desk.refusal("--context", CONTEXT)
    assert "model.safetensors" in message
    assert "bytes" in message


def test_a_missing_tensor(desk):
    file = desk.own_model() / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b'"model.norm.weight"', b'"model.norm.height"'))
    message = desk.refusal("--context", CONTEXT)
    assert "model.safetensors" in message
    assert "model.norm.weight" in message
