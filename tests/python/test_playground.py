"""The page at the server's `/`, in Chromium."""

import http.client
import json
import os
import re
import shutil
import subprocess

import pytest
from decide_fixtures import CONTEXT, QUESTIONS, choice, noul
from playwright.sync_api import expect
from servers import serving
from workflow_fixtures import KEY, SAME, SMALL, decided

pytest_plugins = ["browser", "decide_fixtures", "workflow_fixtures"]

MARKUP = '</textarea><img src="/stolen" onerror="alert(1)"><script>alert(2)</script>&amp;'
SHELL = "it's \"$HOME\" `touch made` $(touch made) !! \\n \\\nEND\n'\t\x7f\x9b é 😀 $&"
SHARE = 0.1  # in per cent: the page shows one decimal, and nothing below 0.1


@pytest.fixture
def visit(page):
    """Opens a server's page. Whatever a test then does, the page keeps to that server and raises nothing."""
    servers = []

    def visit(server, key=None):
        servers.append(server)
        page.goto(server.url)
        if key:
            give_key(page, key)
        if key is not False:
            expect(page.get_by_role("status")).to_have_text("Ready to run")

    yield visit
    assert [url for url in page.seen.requests if not url.startswith(servers[0].url + "/")] == []
    assert [url for url in page.seen.requests if "stolen" in url or KEY in url] == []
    # Chromium logs every status of 400 or more.
    assert [error for error in page.seen.errors if not error.startswith("Failed to load resource")] == []
    assert page.seen.dialogs == []


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def fill(page, context=None, workflow=None):
    if context is not None:
        page.get_by_label("Context").fill(context)
    if workflow is not None:
        text = workflow if isinstance(workflow, str) else json.dumps({"questions": workflow}, indent=2)
        page.get_by_label("Workflow").fill(text)


def run(page, context=None, workflow=None):
    """The body that was sent, and the reply."""
    fill(page, context, workflow)
    with page.expect_response("**/v1/systemone") as caught:
        page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).not_to_have_text("Running…")
    return caught.value.request.post_data, caught.value.json()


def shares(card):
    return [float(text.strip("<>%")) for text in card.locator(".share").all_text_contents()]


def odds(answer):
    return [answer["noul"]] if answer["type"] == "noul" else list(answer["probabilities"].values())


def test_the_files_need_no_key_and_cannot_be_framed(calibrated_server):
    def ask(method, path):
        connection = http.client.HTTPConnection("127.0.0.1", calibrated_server.port, timeout=60)
        connection.request(method, path, headers={"Connection": "close"})
        response = connection.getresponse()
        return response.status, response.headers, response.read()

    for path, kind in [("/", "text/html"), ("/playground/main.js", "text/javascript")]:
        status, headers, body = ask("GET", path)
        assert (status, headers.get_content_type(), headers["X-Content-Type-Options"]) == (
            200,
            kind,
            "nosniff",
        )
        policy = headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        status, headers, nothing = ask("HEAD", path)
        assert (status, int(headers["Content-Length"]), nothing) == (200, len(body), b"")
    assert ask("POST", "/")[0] == 405
    for path in ["/playground/", "/playground/index.html", "/playground/../v1/workflow"]:
        assert ask("GET", path)[0] == 404


def test_the_example_runs_and_shows_the_reply(page, visit, plain_server):
    visit(plain_server)
    with page.expect_response("**/v1/systemone") as caught:
        page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("status")).to_have_text("3 answers")
    reply = caught.value.json()
    for card, answer in zip(page.locator(".answers > li").all(), reply["answers"].values(), strict=True):
        assert shares(card) == pytest.approx([100 * p for p in odds(answer)], abs=SHARE)
        widths = [bar.bounding_box()["width"] for bar in card.locator(".fill").all()]
        whole = card.locator(".bar").first.bounding_box()["width"]
        assert widths == pytest.approx([whole * p for p in odds(answer)], abs=1)
    team, refund, urgency = reply["answers"].values()
    verdicts = [team["choice"], "yes" if refund["noul"] > 0.5 else "no", f"{urgency['score']:.2f} of 2"]
    expect(page.locator(".verdict")).to_have_text(verdicts)
    expect(page.locator(".trust")).to_contain_text("Not calibrated")

    *times, tokens, cached = page.locator("dd").all_text_contents()
    trip, server = (float(text.split()[0]) * (1 if text.endswith("ms") else 1000) for text in times)
    assert server == pytest.approx(float(caught.value.headers["server-timing"].split("=")[1]), abs=5)
    assert trip >= server > 0
    assert [tokens, cached] == [f"{reply['usage'][key]:,}" for key in ["input_tokens", "x_cached_tokens"]]


def test_hostile_text_stays_text(build, page, visit, desk):
    questions = {
        MARKUP: {"type": "choice", "instructions": MARKUP, "criteria": {MARKUP: MARKUP, "__proto__": "x"}},
        "constructor": {"type": "score", "instructions": "?", "criteria": [MARKUP, "x" * 300]},
    }
    desk.ask(**questions)
    model = desk.folder / "<img src=stolen>"
    model.symlink_to(desk.model)
    with serving(build, model, *SMALL, "--workflow", desk.folder / "workflow.json") as server:
        visit(server)
        expect(page.locator("#model")).to_have_text(str(model))
        assert json.loads(page.get_by_label("Workflow").input_value()) == {"questions": questions}
        body, _ = run(page, MARKUP)
        assert json.loads(body) == {"state": MARKUP}
        expect(page.locator("h3")).to_have_text(list(questions))
        expect(page.locator(".label")).to_have_text([MARKUP, "__proto__", f"0 {MARKUP}", "1 " + "x" * 300])
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        run(page, workflow={MARKUP: {"type": "<b>"}})
        expect(page.get_by_role("alert")).to_contain_text(
            f'{MARKUP}.type: must be choice, noul or score, got "<b>"'
        )
    assert page.locator("main img, main script, main b").count() == 0


def test_keys_that_look_like_numbers_keep_their_order(build, page, visit, desk):
    desk.ask(**{"9": choice("10", "b", "2"), "1": noul()})
    with serving(build, desk.model, *SMALL, "--workflow", desk.folder / "workflow.json") as server:
        visit(server)
        text = page.get_by_label("Workflow").input_value()
        assert list(json.loads(text)["questions"]["9"]["criteria"]) == ["10", "b", "2"]
        typed = text.replace("Which?", "Which one?")
        body, _ = run(page, CONTEXT, typed)
    assert typed[typed.index("{", 1) : -2] in body
    expect(page.locator("h3")).to_have_text(["9", "1"])
    expect(page.locator(".choice .label")).to_have_text(["10", "b", "2"])


def test_the_key_is_asked_for_and_not_kept(page, visit, calibrated_server):
    visit(calibrated_server, key=False)
    expect(page.get_by_label("API key")).to_be_focused()
    give_key(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    expect(page.get_by_label("Workflow")).to_be_empty()
    give_key(page, KEY)
    expect(page.get_by_role("status")).to_have_text("Ready to run")
    assert "answers" in run(page, CONTEXT)[1]
    assert (
        KEY not in page.content() + page.locator("#curl").input_value() + page.locator("#key").input_value()
    )
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    page.reload()
    expect(page.get_by_label("API key")).to_be_visible()


def test_only_the_saved_workflow_runs_calibrated(page, visit, calibrated_server):
    visit(calibrated_server, KEY)
    run(page, CONTEXT, json.dumps({"questions": QUESTIONS}))  # only its white space differs
    expect(page.get_by_role("status")).to_have_text("3 answers, 2 to review")
    expect(page.locator(".answers > li", has_text="Needs review").locator("h3")).to_have_text(
        ["team", "urgency"]
    )
    expect(page.locator(".trust code")).to_have_text("calibrated_answer_token_probabilities")

    edited = QUESTIONS | {"refund": noul()}
    fill(page, workflow=edited)
    expect(page.locator("#outdated")).to_be_visible()
    expect(page.locator("#workflow-note")).to_contain_text("without the calibration")
    assert json.loads(run(page)[0]) == {"state": CONTEXT, "calibrate": False, "questions": edited}
    expect(page.locator(".trust")).to_contain_text(re.compile(r"Raw probabilities\..* uncalibrated_"))
    expect(page.locator(".review")).to_have_count(0)
    expect(page.locator("#outdated")).to_be_hidden()

    for button, questions in [("Reset", QUESTIONS), ("Undo reset", edited)]:
        page.get_by_role("button", name=button).click()
        assert json.loads(page.get_by_label("Workflow").input_value()) == {"questions": questions}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_copied_command_works(page, visit, calibrated_server, tmp_path, has_clipboard):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    if not has_clipboard:
        page.add_init_script("delete Navigator.prototype.clipboard")
    visit(calibrated_server, KEY)
    questions = {SHELL: choice(SHELL, str(has_clipboard), instructions=SHELL)}
    fill(page, SHELL, json.dumps({"questions": questions}, indent="\t", ensure_ascii=False))
    page.get_by_role("button", name="Copy curl command").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    fill(page, "")
    page.keyboard.press("Control+V")
    command = page.get_by_label("Context").input_value()
    assert KEY not in command and all(line.isprintable() for line in command.split("\n"))

    env = {"PATH": os.environ["PATH"], "RATOON_API_KEY": KEY}
    expected = decided(calibrated_server, state=SHELL, questions=questions, calibrate=False)["answers"]
    for shell in ["sh", "bash"]:
        done = subprocess.run([shell, "-c", command], env=env, cwd=tmp_path, capture_output=True, check=True)
        answer = json.loads(done.stdout)["answers"][SHELL]
        assert answer["probabilities"] == pytest.approx(expected[SHELL]["probabilities"], abs=SAME)
    assert list(tmp_path.iterdir()) == []


def test_a_mistake_in_the_workflow_is_placed(page, visit, plain_server):
    visit(plain_server)
    editor = page.get_by_label("Workflow")
    for text, message, selected in [
        ('{"questions": {\n "a": 1,\n}}', "Line 2, column 8: no comma may follow the last item", ","),
        ('{"questions": {"a": 1\n "b": 2}}', "Line 2, column 2: expected a comma or }", '"'),
        ('{"a": 1, "a": 2}', 'Line 1, column 10: the key "a" appears twice', '"'),
        ("{'a': 1}", "Line 1, column 2: strings need straight double quotes", "'"),
        ('{"a": "\\d"}', "Line 1, column 8: unknown escape", "\\"),
        ('{"a": "b\n}', "Line 1, column 7: this string has no closing quote", '"'),
        ('{"questions": []}', "Line 1, column 15: a workflow is", "["),
        ("{} x", "Line 1, column 4: more text follows", "x"),
        ("[" * 5000, "nested at most 128", "["),
        ("", "Line 1, column 1: the text ends", ""),
    ]:
        fill(page, workflow=text)
        expect(page.locator("#slip")).to_contain_text(message)
        page.get_by_role("button", name="Go there").click()
        assert editor.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)") == selected
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("The workflow cannot be read")
    assert not any(url.endswith("systemone") for url in page.seen.requests)
    page.get_by_role("button", name="Reset").click()
    expect(page.get_by_role("alert")).to_have_count(0)

    run(page, workflow='{"questions": {"q": {\n"type": "score", "criteria": ["a", 2]}}}')
    expect(page.locator("#slip")).to_contain_text(
        "Line 2, column 36: questions.q.criteria.1: must be a string"
    )
    expect(editor).to_have_attribute("aria-invalid", "true")


def test_failures_replace_the_answers_with_plain_words(build, page, visit, desk_model):
    with serving(build, desk_model, *SMALL, "--max-input-tokens", 600) as server:
        visit(server)
        run(page)
        expect(page.locator(".answers > li")).to_have_count(3)
        run(page, "7" * 600)
        expect(page.get_by_role("alert")).to_contain_text("over the limit of 600")
        expect(page.locator(".answers > li")).to_have_count(0)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")


def test_the_page_waits_for_the_model(page, visit, plain_server):
    page.route(
        "**/v1/models", lambda route: route.fulfill(status=503, json={"error": {"message": "loading"}})
    )
    visit(plain_server, key=False)
    expect(page.get_by_role("status")).to_contain_text("Waiting for the model")
    fill(page, "Typed early")
    page.unroute("**/v1/models")
    expect(page.get_by_role("button", name="Run")).to_be_enabled()
    expect(page.get_by_label("Context")).to_have_value("Typed early")


def test_a_late_reply_does_not_replace_a_newer_one(page, visit, plain_server):
    # The first reply is held once it has arrived, when it is too late to cancel its request.
    page.add_init_script("""
        const read = Response.prototype.text;
        Response.prototype.text = async function () {
          const text = await read.call(this);
          if (text.includes('"old"')) {
            console.log("held");
            await new Promise((resume) => { window.resume = resume; });
          }
          return text;
        };""")
    visit(plain_server)
    fill(page, workflow={"old": noul()})
    with page.expect_console_message(lambda message: message.text == "held"):
        page.keyboard.press("Control+Enter")
    run(page, workflow={"new": noul()})
    page.evaluate("() => { resume(); return new Promise((done) => setTimeout(done)); }")
    assert page.locator("h3").all_text_contents() == ["new"]


@pytest.mark.parametrize("width", [1280, 360])
def test_many_options_and_questions_fit(page, visit, plain_server, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(plain_server)
    questions = {"intent": choice(*(f"a_long_label_{i}" for i in range(77)))}
    _, reply = run(page, "Hi", questions | {f"q{i}": noul(f"{i}?") for i in range(48)})
    expect(page.locator(".noul")).to_have_count(48)
    card = page.locator(".choice")
    expect(card.locator(".verdict")).to_be_in_viewport()
    expect(card.locator("li:visible")).to_have_count(5)
    card.get_by_text("72 more options").press("Enter")
    expect(card.locator("li:visible")).to_have_count(77)
    probabilities = reply["answers"]["intent"]["probabilities"]
    assert card.locator(".label").all_text_contents() == sorted(
        probabilities, key=probabilities.get, reverse=True
    )
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
