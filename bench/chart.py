"""Prints docs/speed.svg, the README's chart, from the tables of docs/performance.md."""

from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
# Each panel's title and workload, and for each bar its label and its column's heading.
PANELS = [
    (
        "8 questions on 512 tokens, 1.5B",
        "decide-triage",
        {"Compiled PyTorch, bf16": "Compiled PyTorch", "Ratoon, bf16": "bf16", "Ratoon, fp8": "fp8"},
    ),
    (
        "One token after 4,096, 27B",
        "decode-27b",
        {
            "Ratoon, bf16": "bf16",
            "vLLM, fp8 (published)": "Published peer, fp8",
            "Ratoon, fp8": "fp8",
            "Ratoon, nvfp4": "nvfp4",
        },
    ),
]
WIDTH, LABELS, LONGEST, ROW = 640, 170, 400, 24


def figures(workload: str) -> dict[str, str]:
    """The first row for a workload in a table of H100 times, by its headings."""
    headings: list[str] = []
    for line in PAGE.read_text().splitlines():
        cells = [cell.strip(" `") for cell in line.strip("|").split("|")]
        if not line.startswith("|") or cells[0] == "H100, ms":
            headings = cells if line.startswith("|") else []
        elif headings and cells[0] == workload:
            return dict(zip(headings, cells, strict=True))
    raise SystemExit(f"{PAGE} has no times for {workload}")


def main() -> None:
    parts = []
    y = 0
    for title, workload, bars in PANELS:
        y += ROW + 6
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        times = {label: figures(workload)[heading].split()[0] for label, heading in bars.items()}
        for label, time in times.items():
            y += ROW
            length = round(LONGEST * float(time) / max(map(float, times.values())))
            colour = "#2e8b57" if label.startswith("Ratoon") else "#a0a6ad"
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{time} ms</text>',
            ]
    y += ROW + 4
    parts.append(f'<text x="12" y="{y}" fill="#666">H100. Ratoon and PyTorch ran on seeded weights.</text>')
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 14}" width="{WIDTH}">')
    print('<rect width="100%" height="100%" fill="white"/><g font-family="sans-serif" font-size="13">')
    print(*parts, "</g></svg>", sep="\n")


if __name__ == "__main__":
    main()
