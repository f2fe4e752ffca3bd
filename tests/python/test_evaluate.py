"""The metrics, against scikit-learn."""

import numpy as np
import pytest
from labelled_runs import Answers, Probe, drawn
from sklearn import metrics
from sklearn.calibration import calibration_curve


@pytest.fixture
def probe(build, tmp_path):
    return Probe(build, tmp_path)


def noul(gold, yes):
    return Answers(np.array(gold, int), np.column_stack([1 - np.array(yes), yes]), "noul")


def coarse(answers):
    """With many ties, and probabilities of exactly 0 and 1."""
    return noul(answers.gold, np.round(answers.probabilities[:, 1] * 7) / 7)


def automation(answers, threshold):
    taken = answers.probabilities.max(1) >= threshold
    wrong = answers.probabilities.argmax(1) != answers.gold
    return taken.mean(), wrong[taken].mean() if taken.any() else None


def reference(answers, target):
    gold, probabilities = answers.gold, answers.probabilities
    answer, confidence = probabilities.argmax(1), probabilities.max(1)
    labels = np.arange(probabilities.shape[1])
    accuracy, mean_confidence = calibration_curve(answer == gold, confidence, pos_label=True, n_bins=10)
    counts = np.histogram(confidence, 10, (0, 1))[0]
    threshold = next((one for one in np.unique(confidence) if automation(answers, one)[1] <= target), None)
    share, error = automation(answers, np.inf if threshold is None else threshold)
    is_noul, is_score = answers.type == "noul", answers.type == "score"
    return {
        "type": answers.type,
        "rows": len(gold),
        "accuracy": metrics.accuracy_score(gold, answer),
        "majority_accuracy": np.bincount(gold).max() / len(gold),
        "macro_f1": metrics.f1_score(gold, answer, average="macro"),
        "auroc": metrics.roc_auc_score(gold, probabilities[:, 1]) if is_noul else None,
        "yes_f1": metrics.f1_score(gold, answer) if is_noul else None,
        "mean_absolute_error": metrics.mean_absolute_error(gold, probabilities @ labels)
        if is_score
        else None,
        "brier": metrics.brier_score_loss(gold, probabilities, labels=labels, scale_by_half=is_noul),
        "log_loss": metrics.log_loss(gold, probabilities, labels=labels),
        "calibration_error": np.average(abs(accuracy - mean_confidence), weights=counts[counts > 0]),
        "best_share": share,
        "best_error": error,
        "best_threshold": threshold,
    }


QUESTIONS = {
    "few": drawn(1, 900, 4, signal=4, temperature=2),
    "pair": drawn(2, 500, 2),
    "some options never occur": drawn(3, 60, 77, signal=5),
    "biased": drawn(4, 400, 5, biases=np.array([-30, 0, 0, 9, 30])),
    "yes or no": drawn(5, 700, 2, type="noul"),
    "rare": drawn(6, 800, 2, signal=1, prior=np.array([4, 0]), type="noul"),
    "tied": coarse(drawn(7, 600, 2, signal=3)),
    "level": drawn(8, 300, 5, type="score"),
}


@pytest.mark.parametrize("target", [0, 0.05, 0.3, 1])
def test_every_figure_and_mean_is_as_the_reference_has_it(probe, target):
    result = probe(QUESTIONS, target_error=target)["json"]
    expected = {name: reference(answers, target) for name, answers in QUESTIONS.items()}
    assert list(result["questions"]) == list(QUESTIONS)
    for name, figures in expected.items():
        assert result["questions"][name] == pytest.approx(figures, abs=1e-12), name
    means = {
        key: np.mean([figures[key] for figures in expected.values() if figures[key] is not None])
        for key in expected["few"].keys() - {"type", "rows", "best_threshold"}
    }
    assert result["mean"] == pytest.approx(means, abs=1e-12)


def test_equally_confident_rows_are_automated_together(probe):
    answers = noul([1] * 10 + [0] * 2, [0.99] * 3 + [0.9] * 9)
    figures = probe({"q": answers})["json"]["questions"]["q"]
    assert (figures["best_threshold"], figures["best_share"], figures["best_error"]) == (0.99, 0.25, 0)


def test_a_calibrations_threshold_is_measured(probe):
    answers = QUESTIONS["tied"]
    thresholds = {"on a tie": 6 / 7, "between": 0.6, "none": None}
    result = probe(dict.fromkeys(thresholds, answers), thresholds=list(thresholds.values()))
    for name, threshold in thresholds.items():
        figures = result["json"]["questions"][name]
        assert figures["fitted_threshold"] == threshold
        assert (figures["fitted_share"], figures["fitted_error"]) == automation(answers, threshold or np.inf)
    assert "every answer needs review" in result["text"]


def test_what_the_rows_do_not_define_is_null(probe):
    result = probe({"empty": noul([], []), "all no": noul([0, 0], [0.1, 0.2]), "wrong": noul([0], [1.0])})
    empty, all_no, wrong = result["json"]["questions"].values()
    assert {key: value for key, value in empty.items() if value is not None} == {"type": "noul", "rows": 0}
    assert (all_no["auroc"], all_no["yes_f1"], all_no["macro_f1"]) == (None, None, 1)
    assert (wrong["best_threshold"], wrong["best_share"], wrong["best_error"]) == (None, 0, None)
    assert (result["json"]["mean"]["accuracy"], result["json"]["mean"]["auroc"]) == (0.5, None)
    for text in result["text"], result["html"]:
        assert "nan" not in text and "inf" not in text


def test_a_probability_that_is_not_a_number_is_an_error(probe):
    result = probe.run({"q": noul([0, 1], [0.5, np.nan])})
    assert result.returncode == 1
    assert 'row 3: the model gave question "q" a probability that is not a number' in result.stderr


def test_the_table_is_aligned_and_cannot_steer_a_terminal(probe):
    answers = noul([1, 1, 0, 0], [0.9, 0.8, 0.7, 0.4])
    text = probe({"返金": answers, "a\x1b[2J\x9b\nb": answers}, bad_rows=1)["text"]
    assert text.splitlines()[:7] == [
        "                          Majority  Macro         Brier  Calibration  Automated       Best",
        "Question  Rows  Accuracy  accuracy     F1  AUROC  score        error    at best  threshold",
        "返金         4     75.0%     50.0%  0.733  1.000  0.175        0.350      50.0%      0.800",
        "a�[2J��b     4     75.0%     50.0%  0.733  1.000  0.175        0.350      50.0%      0.800",
        "Mean               75.0%     50.0%  0.733  1.000  0.175        0.350      50.0%          –",
        "",
        "The figures are of 4 labelled rows. Left out: 1 bad row.",
    ]
    assert "optimistic" in text
