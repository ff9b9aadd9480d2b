"""Draw the figures that `run.py --json FILE` wrote: chart.py FILE PICTURE."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

SIDES = {"framework": ("framework", "#1f6fb4"), "keras": ("Keras on JAX", "#aaaaaa")}

results = json.loads(Path(sys.argv[1]).read_text())
figure = Figure(figsize=(12, 3.8), layout="constrained")
axes = figure.add_subplot(yscale="log", ylabel="steps a second, over PyTorch's")
for offset, (side, (label, colour)) in enumerate(SIDES.items()):
    ratios = {
        i: sides["torch"]["seconds"] / sides[side]["seconds"]
        for i, sides in enumerate(results.values())
        if side in sides
    }
    places = [i + 0.4 * offset - 0.2 for i in ratios]
    bars = axes.bar(places, [ratio - 1 for ratio in ratios.values()], 0.38, bottom=1, label=label, color=colour)
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios.values()], fontsize=8, padding=1)
axes.axhline(1, color="black", linewidth=0.8)
axes.set_xticks(range(len(results)), [title.replace(", ", ",\n") for title in results], fontsize=9)
axes.set_yticks([0.25, 0.5, 1, 2, 4, 8, 16], ["1/4", "1/2", "1", "2", "4", "8", "16"])
axes.minorticks_off()
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(sys.argv[2], dpi=110)
