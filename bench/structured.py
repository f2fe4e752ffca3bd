"""Times compiling a schema, and the mask for each token of a reply, in processor time on one core."""

import argparse
import json
import statistics
import subprocess
from typing import Any

PROSE = "The quick brown fox jumps over the lazy dog, and then it rests for a while by the river. "
TEXT = {"type": "string"}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def content(schema: dict[str, Any], value: Any) -> dict[str, Any]:
    return {"schema": schema, "texts": [json.dumps(value)]}


CASES = {
    "json_object": content({"type": "object"}, {"text": PROSE, "numbers": [1, 2.5]}),
    "20 strings and 20 bounded integers": content(
        record(**{f"field{i}": TEXT if i % 2 else {"type": "integer", "maximum": i} for i in range(40)}),
        {f"field{i}": PROSE if i % 2 else i for i in range(40)},
    ),
    "date-time, email and uri": content(
        record(**{name: TEXT | {"format": name} for name in ("date-time", "email", "uri")}),
        {"date-time": "2024-02-29T12:00:00Z", "email": "fox@example.com", "uri": "https://example.com/river"},
    ),
    "enum of 1,000 strings": content({"enum": [f"value {i}" for i in range(1000)]}, "value 777"),
    "string that reaches its maxLength": content(TEXT | {"maxLength": 4 * len(PROSE)}, 4 * PROSE),
    "one of 20 tools in XML, after thinking": {
        "tools": {f"tool{i}": record(path=TEXT, text=TEXT) for i in range(20)},
        "xml": True,
        "thinking": True,
        "texts": [
            (
                f"{PROSE}</think>\n\n<tool_call>\n<function=tool7>\n<parameter=path>\nfox.txt\n</parameter>\n"
                f"<parameter=text>\n{PROSE}\n</parameter>\n</function>\n</tool_call>"
            )
        ],
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer_json")
    parser.add_argument("--probe", default="build/grammar_probe", help="built with RATOON_TESTS=ON")
    args = parser.parse_args()
    print("| Reply | Compile, ms | Again, ms | Median mask, µs | Slowest mask, µs |\n|---|---|---|---|---|")
    for name, case in CASES.items():
        # A new process has nothing cached. Its first schema pays for sorting the vocabulary.
        orders = "\n".join(map(json.dumps, [{"schema": {"type": "null"}}, case, case]))
        run = subprocess.run(
            [args.probe, args.tokenizer_json], input=orders, capture_output=True, text=True, check=True
        )
        _, first, again = map(json.loads, run.stdout.splitlines())
        if first.get("accepted") != [True]:
            raise SystemExit(f"{name}: {first.get('error', 'the reply was refused')}")
        masks = first["mask_us"]
        print(
            f"| {name} | {first['compile_ms']:.0f} | {again['compile_ms']:.1f} "
            f"| {statistics.median(masks):.0f} | {max(masks):,.0f} |"
        )


if __name__ == "__main__":
    main()
