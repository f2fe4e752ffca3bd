"""The HTML report, in a browser."""

from dataclasses import replace

import numpy as np
import pytest
from labelled_runs import Answers, Probe, drawn
from sklearn.metrics import confusion_matrix

pytest_plugins = ["browser"]

MARKUP = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    "</bdi></td></table></style></title></svg><svg onload=alert(3)>",
    "\"'><link rel=stylesheet href=x.css><iframe src=x.html>",
    "&lt;b&gt; &amp {} {0} `a` <!-- ",
    "two  spaces\nand a line, \u202eשלום 😀",
]
MODES = pytest.mark.parametrize("mode", [{}, {"held_out": 0.3}], ids=["eval", "calibrate"])


@pytest.fixture
def show(build, tmp_path, page):
    """Opens the report on some questions, and gives their figures."""

    def open_report(questions, **settings):
        result = Probe(build, tmp_path)(questions, **settings)
        path = tmp_path / "report.html"
        path.write_text(result["html"])
        page.goto(path.as_uri())
        assert page.seen.requests == [path.as_uri()]
        return result["json"]["questions"]

    return open_report


def table(page, selector):
    rows = page.locator(f"{selector} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText))")


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@MODES
def test_users_text_is_shown_as_typed(show, page, mode):
    answers = replace(drawn(1, 300, len(MARKUP), signal=1), labels=MARKUP)
    questions = {text: replace(answers, instructions=text) for text in MARKUP}
    whole = " ".join(MARKUP)
    show(questions, texts=[whole.encode()], name=whole.encode(), **mode)

    assert (page.seen.dialogs, page.seen.errors) == ([], [])
    assert page.locator("script, img, link, iframe, bdi *, [onload], [onerror]").count() == 0
    assert page.locator("header bdi").all_inner_texts()[:3] == [whole] * 3
    for selector in "#summary a bdi", "h2 bdi", "h2 + p bdi":
        assert page.locator(selector).all_inner_texts() == MARKUP
    mistakes = table(page, "#q6 .mistakes")
    assert [row[1] for row in mistakes] == [whole] * 10
    assert {label for row in table(page, "#q6 .confusions") for label in row[:2]} == set(MARKUP)


def test_bytes_that_are_not_text_are_replaced(show, page):
    show({"q": drawn(2, 50, 3)}, texts=[b"caf\xe9 \x00\x1b \xf0\x9f<b>"], name=b"\xff<i>.csv")
    assert table(page, ".mistakes")[0][1] == "caf� �� �<b>"
    assert page.locator("header bdi").first.inner_text() == "�<i>.csv"


def test_the_policy_would_stop_a_script(show, page):
    show({"q": drawn(3, 50, 3)})
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = true'}))"
    )
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in page.seen.errors[0]


def test_the_lists_and_plots_show_the_rows(show, page):
    answers = drawn(4, 500, 4, signal=4, temperature=1.5)
    figures = show({"q": answers}, texts=[f"text {i}".encode() for i in range(500)])["q"]
    answer, confidence = answers.probabilities.argmax(1), answers.probabilities.max(1)

    worst = [i for i in np.argsort(-confidence) if answer[i] != answers.gold[i]][:10]
    assert [row[:4] for row in table(page, ".mistakes")] == [
        [str(i + 2), f"text {i}", f"option_{answers.gold[i]}", f"option_{answer[i]}"] for i in worst
    ]
    matrix = confusion_matrix(answers.gold, answer)
    pairs = sorted(((a, b) for a in range(4) for b in range(4) if a != b), key=lambda pair: -matrix[pair])
    assert table(page, ".confusions") == [
        [f"option_{a}", f"option_{b}", f"{matrix[a, b]} of {matrix[a].sum()}"] for a, b in pairs[:10]
    ]
    counts = np.histogram(confidence, 10, (0, 1))[0]
    assert page.locator("svg .count").all_text_contents() == [str(count) for count in counts if count]
    assert page.locator("circle.best").text_content() == (
        f"{figures['best_share']:.1%} automated, {figures['best_error']:.1%} of them wrong"
    )
    assert table(page, "#summary")[0][:3] == ["q", "500", f"{figures['accuracy']:.1%}"]
    assert "optimistic" in page.locator("#summary").inner_text()


def test_a_fit_is_shown_before_and_after(show, page):
    figures = show({"q": drawn(5, 2000, 4, signal=5, temperature=3)}, held_out=0.3)["q"]
    before, after = figures["before"], figures["after"]
    assert (
        f"{before['calibration_error']:.3f} → {after['calibration_error']:.3f}" in table(page, "#summary")[0]
    )
    for caption in "Reliability before", "Reliability after":
        counts = page.locator("figure", has_text=caption).locator(".count").all_text_contents()
        assert sum(map(int, counts)) == figures["held_out_rows"]
    assert page.locator("circle.fitted").text_content().startswith(f"{after['fitted_share']:.1%} automated")


def test_a_question_that_a_constant_answer_passes_is_pointed_out(show, page):
    rare = drawn(6, 400, 2, signal=1, prior=np.array([5, 0]), type="noul")
    show(
        {
            "rare": rare,
            "even": drawn(7, 400, 2, type="noul"),
            "empty": Answers(np.zeros(0, int), np.zeros((0, 2))),
        }
    )
    assert "Always answering “no”" in page.locator("#q1").inner_text()
    assert page.locator(".warning").count() == 1
    assert "a constant answer meets the target" in page.locator("#summary").inner_text()
    assert "No row has a label" in page.locator("#q3").inner_text()


@MODES
def test_many_questions_and_long_text_fit_any_window(show, page, mode):
    questions = {f"intent_{i}": drawn(i, 150, 2, type="noul") for i in range(48)}
    questions["n" * 300] = replace(drawn(8, 400, 77), labels=[f"{i}{'l' * 200}" for i in range(77)])
    show(questions, texts=[b"t" * 2000], name=b"f" * 500, **mode)
    page.get_by_role("link", name="n" * 300).click()
    assert 0 <= page.locator("#q49 h2").bounding_box()["y"] < 800
    assert not page.locator("#q49 .mistakes").is_visible()
    page.locator("#q49").get_by_text("Worst mistakes").click()
    assert page.locator("#q49 .mistakes").is_visible()
    for width in 1280, 360:
        page.set_viewport_size({"width": width, "height": 800})
        assert fits_the_window(page)


def test_it_follows_the_colour_scheme(show, page):
    show({"q": drawn(9, 50, 3)})

    def lightness(name):
        return page.evaluate("name => +getComputedStyle(document.body)[name].match(/\\d+/g)[1]", name)

    for scheme, sign in ("light", 1), ("dark", -1):
        page.emulate_media(color_scheme=scheme)
        assert sign * (lightness("backgroundColor") - lightness("color")) > 180
