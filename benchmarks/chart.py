"""Draws the README's chart from measured figures: `chart.py [FIGURES.json...]`.

The figures are what `whole_programs.py --skipping --json` writes.
"""

import json
import statistics
import sys
from pathlib import Path

from common import HERE

BARS = {"default": ("#0072b2", "the default"), "skipping": ("#e69f00", "skip_tracing=True")}
LEFT, WIDTH, TOP, ROW, BAR = 130, 520, 64, 30, 11


def speed_ups(figures):
    peer = figures["tuned warm"]["after imports"]
    return [peer / figures[f"{mode} warm"]["after imports"] for mode in BARS]


def text(x, y, words, **attributes):
    rest = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y}"{rest}>{words}</text>'


def shapes(rows):
    scale = WIDTH / max(max(values) for _, values in rows)
    yield text(10, 20, "A warm run after its imports: times as fast as with JAX's own cache")
    for number, (colour, label) in enumerate(BARS.values()):
        x = LEFT + 120 * number
        yield f'<rect x="{x}" y="34" width="{BAR}" height="{BAR}" fill="{colour}"/>'
        yield text(x + 16, 44, label)
    for row, (name, values) in enumerate(rows):
        y = TOP + ROW * row
        yield text(LEFT - 8, y + 16, name, text_anchor="end")
        for (colour, _), value in zip(BARS.values(), values, strict=True):
            size = f'width="{value * scale:.0f}" height="{BAR}"'
            yield f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>'
            yield text(LEFT + value * scale + 4, y + 10, f"{value:.1f}", font_size=11)
            y += BAR + 1
    bottom = TOP + ROW * len(rows)
    yield f'<path d="M{LEFT + scale:.0f} {TOP - 6}V{bottom}" stroke="#333" stroke-dasharray="3"/>'
    yield text(LEFT + scale, bottom + 14, "JAX's own cache", text_anchor="middle", font_size=11)


def main():
    paths = list(map(Path, sys.argv[1:])) or [HERE / "figures" / "large_programs.json"]
    measured = {name: each for path in paths for name, each in json.loads(path.read_text()).items()}
    rows = sorted(
        ((name, speed_ups(each)) for name, each in measured.items()), key=lambda r: -r[1][1]
    )
    means = [statistics.geometric_mean(each) for each in zip(*(v for _, v in rows), strict=True)]
    rows.append(("geometric mean", means))
    size = f'width="{LEFT + WIDTH + 40}" height="{TOP + ROW * len(rows) + 24}"'
    style = 'font-family="sans-serif" font-size="13" fill="#222"'
    page = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>']
    page += [f'<rect {size} fill="white"/>', *shapes(rows), "</svg>\n"]
    (HERE.parent / "docs" / "speed-ups.svg").write_text("\n".join(page))


if __name__ == "__main__":
    main()
