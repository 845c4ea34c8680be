"""Results as a Markdown table and an SVG chart."""

import html
import math
from collections.abc import Iterable


class Table:
    """A Markdown table that is printed as it grows."""

    def __init__(self, title: str, *columns: str) -> None:
        self.lines: list[str] = []
        self.write(f"\n## {title}\n")
        self.add(*columns)
        self.add("---", *["---:"] * (len(columns) - 1))

    def write(self, line: str) -> None:
        self.lines.append(line)
        print(line, flush=True)

    def add(self, *cells: str) -> None:
        self.write("| " + " | ".join(cells) + " |")


def figure(value: float | None) -> str:
    """Three significant digits, or a dash for what was not measured."""
    if value is None:
        return "-"
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}"


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    logs = [math.log(ratio) for ratio in ratios if ratio]
    return math.exp(sum(logs) / len(logs)) if logs else None


def chart(bars: list[tuple[str, float, str]]) -> str:
    """A bar for each (row, ratio, peer), on a logarithmic scale that starts from 1."""
    low = math.floor(math.log2(min(0.5, *(ratio for _, ratio, _ in bars))))
    high = math.ceil(math.log2(max(2, *(ratio for _, ratio, _ in bars))))
    top, step = 52, 20
    bottom = top + step * len(bars)

    def x(ratio: float) -> float:
        return round(250 + 400 * (math.log2(ratio) - low) / (high - low), 1)

    def text(left: float, y: int, anchor: str, words: str) -> str:
        return f'<text x="{left}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'

    style = 'width="800" font-family="sans-serif" font-size="12" fill="#222"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {bottom + 10}" {style}>',
        '<rect width="100%" height="100%" fill="white"/>',
        text(450, 20, "middle", "The fastest peer's time over Tenter's: right of 1x, Tenter wins"),
    ]
    for power in range(low, high + 1):
        colour = "#222" if power == 0 else "#ddd"
        parts.append(f'<path d="M{x(2**power)} {top - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(2**power), top - 10, "middle", f"{2**power:g}x"))
    for index, (name, ratio, peer) in enumerate(bars):
        y = top + step * index
        colour = "#2a6fb0" if ratio >= 1 else "#d9822b"
        parts.append(f'<path d="M{x(1)} {y + 10}H{x(ratio)}" stroke="{colour}" stroke-width="14"/>')
        parts.append(text(240, y + 14, "end", name))
        parts.append(text(x(max(ratio, 1)) + 6, y + 14, "start", f"{ratio:.2f}x {peer}"))
    return "\n".join([*parts, "</svg>", ""])
