"""The questions of refund.json, asked from Python: refund.py MODEL "I was charged twice." ..."""

import sys

from ratoon import Choice, DecisionEngine, Noul, Score, Workflow

workflow = Workflow(
    {
        "team": Choice(
            "Which team should handle this message?",
            {
                "shipping": "Deliveries and lost parcels",
                "billing": "Payments, charges and invoices",
                "technical": "Errors and crashes in the app",
                "other": "Anything else",
            },
        ),
        "refund": Noul("The customer should get a refund."),
        "urgency": Score(
            "How soon does the customer need a reply?", ["Within a week", "Within a day", "Within an hour"]
        ),
    }
)

if len(sys.argv) < 3:
    sys.exit("usage: refund.py MODEL CONTEXT...")
engine = DecisionEngine.from_pretrained(sys.argv[1])
for outcome in workflow.run_many(engine, sys.argv[2:]):
    if "error" in outcome:
        print(outcome["error"])
        continue
    answers = outcome["answers"]
    print("team", answers["team"]["choice"])
    print("refund", answers["refund"]["noul"])
    print("urgency", answers["urgency"]["score"])
