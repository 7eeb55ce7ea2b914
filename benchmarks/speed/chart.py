"""Draw the chart beside a file of results: chart.py RESULTS.json"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from report import ratios

LEFT_OUT = ("against `fit`",)

results = json.loads((path := Path(sys.argv[1])).read_text("utf-8"))
shown = [each for each in ratios(results) if not any(words in each.title for words in LEFT_OUT)]
figure = Figure((9, 1.2 + 0.33 * len(shown)), layout="constrained")
axes = figure.subplots()
axes.bar_label(axes.barh(range(len(shown)), [each.gain for each in shown], 0.7), fmt="%.1fx", padding=2, size=8)
axes.axvline(1, color="black", linewidth=0.8)
axes.set_yticks(range(len(shown)), [each.title.replace("`", "") for each in shown])
axes.set_xlabel(f"Times as fast as the fastest peer, on {results['machine']['hardware']}")
axes.set_ylim(len(shown) - 0.4, -0.6)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(path.with_suffix(".png"), dpi=100)
