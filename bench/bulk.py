"""The speed of `decide --batch` on BANKING77 in both layouts, reading, tokenising and writing included.

Without --model it runs seeded weights in the shape of Qwen2.5-1.5B, which it writes to a temporary folder.
"""

import argparse
import csv
import itertools
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from accuracy import banking
from workloads import PROGRAM

SHAPE = {
    "vocab_size": 151936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
}


def write_seeded(folder: Path, tokenizer: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen2", **SHAPE))
    model.to(torch.bfloat16).save_pretrained(folder)
    for file in [*tokenizer.glob("tokenizer*.json"), *tokenizer.glob("chat_template.*")]:
        shutil.copy(file, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `ratoon decide`.")
    parser.add_argument("data", type=Path, help="as for accuracy.py")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model")
    source.add_argument("--tokenizer", type=Path, help="a checkpoint's folder, for the seeded weights")
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments, flags = parser.parse_known_args()
    questions, rows = banking(arguments.data, choosing=False, intents=77)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.tokenizer:
            write_seeded(folder / "model", arguments.tokenizer)
        (folder / "workflow.json").write_text(json.dumps({"questions": questions}))
        for count, layout in itertools.product(arguments.rows, ["context-first", "questions-first"]):
            with (folder / "rows.csv").open("w", newline="") as file:
                table = csv.DictWriter(file, ["text", "intent"])
                table.writeheader()
                table.writerows(itertools.islice(itertools.cycle(rows), count))
            command = [arguments.program, "decide", "--model", arguments.model or folder / "model", *flags]
            command += ["--workflow", folder / "workflow.json", "--layout", layout]
            command += ["--batch", folder / "rows.csv", "--output", folder / "answers.jsonl"]
            notes = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False).stderr
            rates = re.search(
                r"(\d+) a minute, (\d+) new tokens a second", re.sub(r"(\d),(\d)", r"\1\2", notes)
            )
            if rates is None:
                raise SystemExit(notes)
            speed = {"rows_a_minute": int(rates[1]), "new_tokens_a_second": int(rates[2])}
            print(json.dumps({"rows": count, "layout": layout, **speed}), flush=True)


if __name__ == "__main__":
    main()
