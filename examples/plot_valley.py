"""Draws the paths that `valley` prints. Usage: valley | python plot_valley.py valley.png"""

import csv
import sys

import matplotlib.pyplot as plt
import numpy as np

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00")


def main() -> None:
    paths: dict[str, list[list[float]]] = {}
    for row in csv.DictReader(sys.stdin):
        paths.setdefault(row["rule"], []).append([float(row[key]) for key in ("x", "y", "loss")])

    rules = list(paths)
    figure, axes = plt.subplot_mosaic(
        [[rule, "loss"] for rule in rules],
        figsize=(10, 5.5),
        width_ratios=(3, 2),
        layout="constrained",
    )
    x, y = np.meshgrid(np.linspace(-10, 2, 300), np.linspace(-2, 2, 100))
    for rule, colour in zip(rules, COLOURS, strict=True):
        path_x, path_y, losses = np.transpose(paths[rule])
        plot = axes[rule]
        plot.contour(x, y, np.sqrt(x**2 + 50 * y**2), 12, colors="0.85", linewidths=0.7)
        plot.plot(path_x, path_y, ".-", color=colour, linewidth=1, markersize=3)
        plot.plot(0, 0, "k+")
        plot.set(xticks=[], yticks=[], ylabel=rule)
        axes["loss"].semilogy(losses, color=colour, label=rule)
    axes[rules[0]].set_title("60 steps down a narrow valley, to the +")
    axes["loss"].set(title="Loss", xlabel="step", ylim=(1e-10, 300))
    axes["loss"].legend(frameon=False)
    figure.savefig(sys.argv[1], dpi=100)


if __name__ == "__main__":
    main()
