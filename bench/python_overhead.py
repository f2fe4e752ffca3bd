"""What Python adds to a decision: the call's time, less that of the C++ call within it."""

import argparse
import json
import statistics
import time

from ratoon import Choice, DecisionEngine, Workflow, _native

# Questions, and words of context.
SIZES = [(1, 100), (8, 400), (32, 1600)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--runs", type=int, default=30)
    args = parser.parse_args()

    engine = DecisionEngine.from_pretrained(args.model)
    criteria = {label: f"The {label} team" for label in ("billing", "shipping", "technical", "other")}
    for questions, words in SIZES:
        workflow = Workflow({f"q{i}": Choice(f"Who handles part {i}?", criteria) for i in range(questions)})
        context = "the answer " * (words // 2)
        added = []
        for _ in range(args.runs):
            start = time.perf_counter()
            workflow.run(engine, context)
            added.append(1000 * (time.perf_counter() - start) - _native.last_library_ms())
        print(json.dumps({"questions": questions, "added_median_ms": round(statistics.median(added), 3)}))


if __name__ == "__main__":
    main()
