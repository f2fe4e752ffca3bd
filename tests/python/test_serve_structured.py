"""Replies that must follow a schema, judged by the `jsonschema` package."""

import concurrent.futures
import json
import subprocess

import anthropic
import jsonschema
import openai
import pydantic
import pytest
from checkpoints import write_tokenizer
from dialects import Chat, Messages, Responses, anthropic_client, openai_client
from schemas import ENFORCED, REFUSED, Cat, Dog, record, string
from servers import serving

DIALECTS = [Chat, Responses, Messages]
QUESTION = [{"role": "user", "content": "Count from 3 to 9."}]
NOISE = {"temperature": 2, "top_k": 0, "top_p": 1}
# Every value is short, so that noise comes to an end too.
FORM = record(
    name=string(minLength=1, maxLength=6),
    code=string(pattern=r"^\d{3}$"),
    size={"type": "integer", "minimum": 10, "maximum": 99},
    marks={"type": "array", "items": {"enum": ["a", None, 2.5]}, "maxItems": 2},
)
PARAMETERS = {"fill": FORM, "switch": record(on={"type": "boolean"})}
TOOLS = [
    {"function": {"name": name, "description": name, "parameters": it}} for name, it in PARAMETERS.items()
]
JSON_CALLS_TEMPLATE = (
    "{% for tool in tools %}{{ tool | tojson }}{% endfor %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}"
    "{% for call in turn.tool_calls %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def validate(value, schema):
    validator = jsonschema.validators.validator_for(schema)
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(value)


def validate_calls(answer, names=PARAMETERS):
    assert (answer.content, answer.finish) == ("", "tool_calls")
    for name, arguments in answer.calls:
        assert name in names
        validate(arguments, PARAMETERS[name])


@pytest.fixture(scope="module")
def probe(build, tmp_path_factory):
    """Asks tests/grammar/probe, whose random replies try far more of a grammar than a model's would."""
    folder = tmp_path_factory.mktemp("tokenizer")
    write_tokenizer(folder)
    command = [build / "grammar_probe", folder / "tokenizer.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(**order):
            process.stdin.write(json.dumps(order).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0


@pytest.mark.parametrize("name", ENFORCED)
def test_random_content_is_valid(probe, name):
    schema, example = ENFORCED[name]
    validate(example, schema)
    texts = [json.dumps(example, ensure_ascii=False, indent=indent) for indent in (None, 2)]
    result = probe(schema=schema, walks=12, texts=texts)
    assert result.get("accepted") == [True, True], result.get("error")
    assert len(result["replies"]) >= 6
    for reply in result["replies"]:
        validate(json.loads(reply["content"]), schema)


@pytest.mark.parametrize("xml", [False, True], ids=["json", "xml"])
@pytest.mark.parametrize("name", ENFORCED)
def test_random_calls_are_valid(probe, name, xml):
    schema = ENFORCED[name][0]
    if "properties" not in schema:
        schema = record(a=schema) | {"$defs": schema.get("$defs", {})}
    replies = probe(tools={"f": schema}, xml=xml, thinking=True, walks=5)["replies"]
    assert replies
    for reply in replies:
        assert reply["calls"] and not reply["content"], reply["text"]
        for _, arguments in reply["calls"]:
            validate(arguments, schema)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause(probe, name):
    schema, cause = REFUSED[name]
    assert cause in probe(schema=schema)["error"]


def test_a_tool_is_held_to_what_can_be_enforced(probe):
    known = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}
    tools = {"f": record(a=known | {"uniqueItems": True}), "g": None}
    calls = [call for reply in probe(tools=tools, walks=10)["replies"] for call in reply["calls"]]
    assert {json.dumps(call) for call in calls} == {'["f", {"a": [1, 1]}]', '["g", {}]'}


def test_a_parameter_may_hold_markup(probe):
    call = "<tool_call>\n<function=f>\n<parameter=a>\n{}\n</parameter>\n</function>\n</tool_call>"
    texts = [call.format(text) for text in ('<p a="/">\n</param>', "a</parameter>b")]
    for schema in (string(), string(maxLength=99)):
        assert probe(tools={"f": record(a=schema)}, xml=True, texts=texts)["accepted"] == [True, False]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_enforces(tiny_server, dialect):
    noise = NOISE | {"seed": DIALECTS.index(dialect), "parallel": False}
    answer = dialect(tiny_server, QUESTION, stream=True).ask(schema=FORM, **noise)
    validate(json.loads(answer.content), FORM)
    assert answer.finish == "stop"
    for choice, names, stream in (("required", PARAMETERS, False), ("fill", ["fill"], True)):
        answer = dialect(tiny_server, QUESTION, stream=stream, tools=TOOLS).ask(choice=choice, **noise)
        validate_calls(answer, names)
        assert len(answer.calls) == 1


@pytest.mark.parametrize("dialect", DIALECTS)
def test_thinking_comes_first(tiny_server, dialect):
    answer = dialect(tiny_server, QUESTION, thinking=True).ask(schema=FORM)
    assert answer.reasoning == "I should count up to 9."
    validate(json.loads(answer.content), FORM)
    answer = dialect(tiny_server, QUESTION, thinking=True, tools=TOOLS).ask(choice="switch", parallel=False)
    assert answer.reasoning
    validate_calls(answer, ["switch"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_json_object(tiny_server):
    client, wanted = openai_client(tiny_server), {"type": "json_object"}
    request = {"model": "any", "temperature": 0}
    chat = client.chat.completions.create(**request, messages=QUESTION, max_tokens=99, response_format=wanted)
    response = client.responses.create(
        **request, input=QUESTION, max_output_tokens=99, text={"format": wanted}
    )
    plain = client.completions.create(
        **request, prompt="x = ", max_tokens=99, extra_body={"response_format": wanted}
    )
    for text in (chat.choices[0].message.content, response.output_text, plain.choices[0].text):
        assert isinstance(json.loads(text), dict)


def test_the_clients_parse_into_their_models(tiny_server):
    class Home(pydantic.BaseModel):
        pet: Cat | Dog | None

    client, request = openai_client(tiny_server), {"model": "any", "extra_body": {"temperature": 0}}
    chat = client.chat.completions.parse(**request, messages=QUESTION, response_format=Home)
    assert isinstance(chat.choices[0].message.parsed, Home)
    assert isinstance(client.responses.parse(**request, input=QUESTION, text_format=Home).output_parsed, Home)
    # This client moves bounds into the description, so its model has none.
    message = anthropic_client(tiny_server).messages.parse(
        **request, messages=QUESTION, max_tokens=200, output_format=Dog
    )
    assert isinstance(message.parsed_output, Dog)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_refusal_is_a_400_and_others_go_on(tiny_server, dialect):
    def refuse(name):
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=REFUSED[name][1]):
            dialect(tiny_server, QUESTION, stream=True).ask(schema=REFUSED[name][0])

    with concurrent.futures.ThreadPoolExecutor() as pool:
        refusals = pool.map(refuse, ["contains", "cycle", "endless value", "nested repeats"])
        assert dialect(tiny_server, QUESTION).ask().content == "3, 4, 5, 6, 7, 8, 9"
        list(refusals)


def test_calls_in_json(build, shared, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(JSON_CALLS_TEMPLATE)
    flags = ["--chat-template", template, "--cache-mb", 64, "--threads", 1, "--draft-tokens", 6]
    with serving(build, shared / "models/tiny-qwen36", *flags) as server:
        for dialect, choice in zip(DIALECTS, ["fill", "switch", "required"], strict=True):
            answer = dialect(server, QUESTION, tools=TOOLS).ask(
                choice=choice, parallel=False, seed=1, **NOISE
            )
            validate_calls(answer, PARAMETERS if choice == "required" else [choice])


def test_drafts_change_no_token(build, shared):
    counted = {"type": "array", "items": {"type": "integer", "maximum": 6}, "minItems": 4, "maxItems": 8}
    runs, passes = [], []
    for drafts in (0, 6):
        flags = ["--cache-mb", 64, "--threads", 1, "--dtype", "float32", "--draft-tokens", drafts]
        with serving(build, shared / "models/tiny-qwen36", *flags) as server:
            answers, tokens = [], []
            for thinking, sampling in ((True, {}), (False, NOISE | {"seed": 1})):
                answers.append(
                    Chat(server, QUESTION, tools=TOOLS, thinking=thinking).ask(
                        choice="fill", parallel=False, **sampling
                    )
                )
                validate_calls(answers[-1], ["fill"])
                schema = counted if thinking else FORM
                choice = (
                    openai_client(server)
                    .chat.completions.create(
                        model="any",
                        messages=QUESTION,
                        response_format={
                            "type": "json_schema",
                            "json_schema": {"name": "it", "schema": schema},
                        },
                        logprobs=True,
                        extra_body={"enable_thinking": thinking, "temperature": 0} | sampling,
                    )
                    .choices[0]
                )
                validate(json.loads(choice.message.content), schema)
                tokens.append([token.bytes for token in choice.logprobs.content])
            runs.append((answers, tokens))
            passes.append(server.metrics()["ratoon_passes_total"])
    assert runs[0] == runs[1]
    assert passes[1] < passes[0]


def test_a_strict_tool_is_enforced_without_being_forced(tiny_server):
    small = {"type": "integer", "minimum": 0, "maximum": 5}
    add = {
        "name": "add",
        "description": "Add two integers.",
        "parameters": record(a=small, b=small),
        "strict": True,
    }
    reply = openai_client(tiny_server).chat.completions.create(
        model="any",
        messages=[{"role": "user", "content": "Add 17 and 250."}],
        tools=[{"type": "function", "function": add}],
        temperature=0,
        max_tokens=200,
        reasoning_effort="off",
    )
    (call,) = reply.choices[0].message.tool_calls
    validate(json.loads(call.function.arguments), add["parameters"])
