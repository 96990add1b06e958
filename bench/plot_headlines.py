"""Draws the README's table of ratios as docs/speed.png."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent


def main() -> None:
    rows = re.findall(r"^\| (.*) \| (.*) \| ([\d.]+)x \|$", (ROOT / "README.md").read_text(), re.M)
    labels = [f"{work}\nagainst {peer}".replace("`", "") for work, peer, _ in rows]
    ratios = [float(ratio) for *_, ratio in rows]
    figure, plot = plt.subplots(figsize=(8, 0.5 * len(rows) + 0.6), layout="constrained")
    bars = plot.barh(labels, [ratio - 1 for ratio in ratios], 0.6, left=1, color="#0072b2")
    plot.bar_label(bars, [f"{ratio}x" for *_, ratio in rows], padding=4)
    plot.axvline(1, color="black", linewidth=1)
    plot.set(xscale="log", xlim=(0.6, 1.5 * max(ratios)), xlabel="times as fast as the peer")
    ticks = [1 << power for power in range(int(max(ratios)).bit_length())]
    plot.set_xticks(ticks, [str(tick) for tick in ticks])
    plot.minorticks_off()
    plot.invert_yaxis()
    plot.tick_params(axis="y", length=0, labelsize=9)
    plot.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(ROOT / "docs/speed.png", dpi=110)


if __name__ == "__main__":
    main()
