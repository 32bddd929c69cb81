"""Draws docs/images/activations.png with the library's own kernels."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import selfgate as sg

SHOWN_WITH = {"swish": {"beta": 0.5}, "leaky_relu": {"slope": 0.1}}

x = np.linspace(-7, 7, 1401)
names = sg.activations()
figure, grid = plt.subplots(3, 5, figsize=(13, 7), layout="constrained")
for axes, name in zip(grid.flat, names, strict=False):
    f = sg.Activation(name, **SHOWN_WITH.get(name, {}))
    axes.plot(x, sg.forward(f, x), label="value")
    axes.plot(x, sg.backward(f, x, np.ones_like(x)), "--", label="derivative")
    axes.set(title=str(f), xlim=(-7, 7), ylim=(-1.2, 6.4 if name == "relu6" else 2.6))
    axes.grid(alpha=0.3)
for axes in grid.flat[len(names) :]:
    axes.axis("off")
figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="lower right", fontsize="large")
figure.savefig(Path(__file__).parent.parent / "docs/images/activations.png", dpi=80)
