"""Calibration: against SciPy, against known answers, and on rows that it never saw."""

import numpy as np
import pytest
from labelled_runs import Answers, Probe, drawn
from scipy import optimize, stats
from scipy.special import log_softmax, softmax


@pytest.fixture
def probe(build, tmp_path):
    return Probe(build, tmp_path)


def scrambled(hashes):
    """SplitMix64."""
    value = np.asarray(hashes, np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> 27)) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> 31)


def held_out(hashes, share=0.3):
    return scrambled(hashes) / 2.0**64 < share


def corrected(correction, answers):
    logs = np.log(np.maximum(answers.probabilities, np.finfo(float).tiny))
    return softmax(logs / correction["temperature"] + correction["biases"], axis=1)


def fit(probe, answers):
    result = probe({"q": answers}, held_out=0.3)
    return result["corrections"][0], result["json"]["questions"]["q"]


def log_loss(probabilities, gold):
    return -np.log(probabilities[np.arange(len(gold)), gold]).mean()


def reference_fit(answers, means, strength):
    rows, options = answers.probabilities.shape
    inputs = np.log(answers.probabilities) - means
    targets = (np.eye(options)[answers.gold] * rows + 1 / options) / (rows + 1)

    def objective(weights):
        slope, multiple, offsets = weights[0], weights[1], weights[2:]
        logs = log_softmax(slope * inputs + multiple * means + offsets, axis=1)
        misses = np.exp(logs) - targets
        penalty = 1e-3 * (slope - 1) ** 2 + multiple**2 + strength * offsets @ offsets
        gradient = [(misses * inputs).sum() + 1e-3 * (slope - 1), misses.sum(0) @ means + multiple]
        return penalty / 2 - (targets * logs).sum(), np.r_[gradient, misses.sum(0) + strength * offsets]

    bounds = [(1e-3, 100)] + [(None, None)] * (options + 1)
    settings = {"ftol": 0, "gtol": 1e-8, "maxcor": 50}
    found = optimize.minimize(objective, np.zeros(options + 2), jac=True, bounds=bounds, options=settings).x
    return {"temperature": 1 / found[0], "biases": found[2:] + (found[1] - found[0]) * means}


def reference_correction(answers):
    hashes = np.arange(len(answers.gold))
    fitted = answers.part([row for row in np.argsort(scrambled(hashes)) if not held_out(hashes)[row]])
    means = np.log(fitted.probabilities).mean(0)
    means -= means.mean()
    folds = np.arange(len(fitted.gold)) % 5

    def cross_validated(strength):
        result = np.empty_like(fitted.probabilities)
        for fold in range(5):
            correction = reference_fit(fitted.part(folds != fold), means, strength)
            result[folds == fold] = corrected(correction, fitted.part(folds == fold))
        return result

    trials = {strength: cross_validated(strength) for strength in 4.0 ** np.arange(-2, 4)}
    strength = min(trials, key=lambda one: log_loss(trials[one], fitted.gold))
    confidence, wrong = trials[strength].max(1), trials[strength].argmax(1) != fitted.gold
    order = np.argsort(-confidence)
    errors, rows = wrong[order].cumsum(), 1 + np.arange(len(order))
    safe = confidence[order][stats.beta.ppf(0.95, errors + 1, rows - errors) <= 0.05]
    return reference_fit(fitted, means, strength) | {"threshold": safe.min() if len(safe) else None}


def backwards(answers):
    return Answers(answers.gold, softmax(-np.log(answers.probabilities), axis=1), answers.type)


CASES = {
    "overconfident": drawn(1, 1500, 4, signal=5, temperature=3, biases=np.array([2, 0, -1, 0.5])),
    "one option always wins": drawn(2, 900, 6, signal=6, biases=np.array([-60, 0, 0, 0, 20, 20])),
    "many options": drawn(3, 550, 77, signal=4, temperature=0.5, biases=np.linspace(-8, 8, 77)),
    "uneven options": drawn(4, 800, 12, prior=np.linspace(-4, 4, 12), biases=np.linspace(-4, 4, 12)),
    "rare yes": drawn(5, 700, 2, signal=1, prior=np.array([6, 0]), biases=np.array([7, 0]), type="noul"),
    "negative signal": backwards(drawn(6, 600, 3, prior=np.array([1, 0, 0]))),
    "faint signal": drawn(7, 3000, 3, temperature=0.004),
}


@pytest.mark.parametrize("name", CASES)
def test_the_fit_and_its_threshold_are_as_scipy_finds_them(probe, name):
    answers = CASES[name]
    correction, expected = fit(probe, answers)[0], reference_correction(answers)
    assert correction["temperature"] == pytest.approx(expected["temperature"], rel=1e-4)
    assert corrected(correction, answers) == pytest.approx(corrected(expected, answers), abs=1e-4)
    assert correction["threshold"] == pytest.approx(expected["threshold"], abs=1e-4)


@pytest.mark.parametrize("temperature", [0.2, 1, 4])
def test_a_known_temperature_and_biases_are_recovered(probe, temperature):
    biases = np.array([-12, 3, 0.5, 8.5])
    answers = drawn(10, 40_000, 4, prior=np.array([1, 0, 0, -1]), temperature=temperature, biases=biases)
    correction, _ = fit(probe, answers)
    # About three standard errors. The slope's 1% is multiplied by biases as large as 12.
    assert correction["temperature"] == pytest.approx(temperature, rel=0.03)
    assert correction["biases"] == pytest.approx(biases, rel=0.03, abs=0.05)


def test_five_rows_an_option_are_enough_to_undo_a_liking_for_positions(probe):
    biases = 10 * np.random.default_rng(0).standard_normal(77)
    correction, figures = fit(probe, drawn(11, 550, 77, signal=3, temperature=2, biases=biases))
    fresh, truth = drawn(12, 5000, 77, signal=3, temperature=2, biases=biases), drawn(12, 5000, 77, signal=3)
    assert (
        log_loss(corrected(correction, fresh), fresh.gold) < log_loss(truth.probabilities, truth.gold) + 0.05
    )
    assert figures["after"]["calibration_error"] < figures["before"]["calibration_error"] / 4


@pytest.mark.parametrize("yeses", [0, 2])
def test_a_rare_yes_gets_about_its_rate_and_never_zero(probe, yeses):
    answers = drawn(13, 700, 2, signal=0.3, biases=np.array([3, 0]), type="noul")
    fitted = np.flatnonzero(~held_out(np.arange(700)))
    answers.gold = np.isin(np.arange(700), fitted[:yeses]).astype(int)
    yes = corrected(fit(probe, answers)[0], answers)[:, 1]
    assert 0.5 < yes.mean() / ((yeses + 0.5) / len(fitted)) < 2


@pytest.mark.parametrize("probabilities", [[1, 0, 0], [0.5, 0.25, 0.25], [1 / 3] * 3])
def test_probabilities_that_never_change_become_the_labels_rates(probe, probabilities):
    gold = np.random.default_rng(14).choice(3, 2000, p=[0.2, 0.7, 0.1])
    answers = Answers(gold, np.tile(probabilities, (2000, 1)))
    correction, figures = fit(probe, answers)
    rates = np.bincount(gold[~held_out(np.arange(2000))]) / figures["fitted_rows"]
    assert corrected(correction, answers)[0] == pytest.approx(rates, abs=0.01)
    assert (correction["threshold"], figures["after"]["fitted_share"]) == (None, 0)


@pytest.mark.parametrize(("rows", "has_threshold"), [(58, False), (59, True)])
def test_a_faultless_model_needs_59_rows_to_show_five_percent(probe, rows, has_threshold):
    count = np.flatnonzero(~held_out(np.arange(200)))[rows]
    gold = np.arange(count) % 3
    answers = Answers(gold, np.eye(3)[gold])
    correction, _ = fit(probe, answers)
    assert (correction["threshold"] is not None) == has_threshold
    assert 0.95 < corrected(correction, answers).max() < 0.995


def test_the_threshold_keeps_its_error_on_fresh_rows(probe):
    shape = {"options": 5, "signal": 4, "temperature": 3, "biases": np.array([-6, 0, 1, 2, 3])}
    corrections = probe({f"q{i}": drawn(100 + i, 1500, **shape) for i in range(100)}, held_out=0.3)[
        "corrections"
    ]
    fresh = drawn(99, 40_000, **shape)
    shares, errors = [], []
    for correction in corrections:
        probabilities = corrected(correction, fresh)
        taken = probabilities.max(1) >= correction["threshold"]
        shares.append(taken.mean())
        errors.append((probabilities.argmax(1) != fresh.gold)[taken].mean())
    # Trying every threshold makes the bound fail somewhat more often than its 5%.
    assert np.mean(np.array(errors) > 0.05) <= 0.1
    assert max(errors) < 0.06
    # Nor is it timid: it gets most of what the true probabilities would allow.
    true_errors = np.sort(1 - drawn(99, 40_000, 5, signal=4).probabilities.max(1))
    possible = np.mean(true_errors.cumsum() <= 0.05 * np.arange(1, 40_001))
    assert np.mean(shares) > 0.75 * possible


def test_held_out_rows_cannot_affect_the_fit(probe):
    answers, other = CASES["overconfident"], drawn(15, 1500, 4)
    kept = held_out(np.arange(1500))
    changed = Answers(
        np.where(kept, other.gold, answers.gold),
        np.where(kept[:, None], other.probabilities, answers.probabilities),
    )
    (correction, figures), (same, different) = fit(probe, answers), fit(probe, changed)
    assert correction == same and correction["threshold"] is not None
    assert figures["after"] != different["after"]


def test_only_held_out_rows_are_reported(probe):
    answers = CASES["overconfident"]
    correction, figures = fit(probe, answers)
    before = answers.part(held_out(np.arange(1500)))
    after = Answers(before.gold, corrected(correction, before))
    assert (figures["held_out_rows"], figures["fitted_rows"]) == (len(before.gold), 1500 - len(before.gold))
    for side, expected in [
        ("before", probe({"q": before})),
        ("after", probe({"q": after}, thresholds=[correction["threshold"]])),
    ]:
        same = {"type": "choice", "rows": len(before.gold), **figures[side]}
        assert same == pytest.approx(expected["json"]["questions"]["q"], abs=1e-12)


def test_the_split_follows_the_text_and_not_the_order_or_the_question(probe):
    answers, hashes = CASES["overconfident"], np.arange(1500) // 3
    some = answers.part(slice(None, None, 2))
    some.rows = np.arange(0, 1500, 2)
    result = probe({"all": answers, "some": some}, hashes=hashes, held_out=0.4)
    kept = held_out(hashes, 0.4)
    assert (
        result["json"]["held_out_rows"] == result["json"]["questions"]["all"]["held_out_rows"] == kept.sum()
    )
    assert result["json"]["questions"]["some"]["held_out_rows"] == kept[::2].sum()
    order = np.random.default_rng(16).permutation(1500)
    shuffled = probe({"all": answers.part(order)}, hashes=hashes[order], held_out=0.4)
    assert shuffled["corrections"][0] == result["corrections"][0]


@pytest.mark.parametrize("rows", [0, 25])
def test_too_few_rows_are_refused_with_the_number_needed(probe, rows):
    result = probe.run({"team": drawn(17, 200, 3), "refund": drawn(18, rows, 2)}, held_out=0.3)
    kept = held_out(np.arange(rows)).sum()
    assert result.returncode == 2
    assert result.stderr == (
        'tickets.csv: question "refund" has too few labelled rows to calibrate: it needs 20 different '
        f"texts to fit and 10 to hold out, and has {rows - kept} and {kept}. Label at least 70 rows\n"
    )


@pytest.mark.parametrize("settings", [{"held_out": 0}, {"held_out": 1}, {"held_out": 0.3, "target_error": 5}])
def test_a_share_out_of_range_is_refused(probe, settings):
    result = probe.run({"q": drawn(19, 200, 3)}, **settings)
    assert result.returncode == 2 and "must be" in result.stderr
