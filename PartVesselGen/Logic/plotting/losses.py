"""Plots the training and validation loss curves of each stage."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from PartVesselGen.Logic.generator.training_loop import History


def plot_losses(histories: dict[str, History], path: Path) -> None:
    """Save a figure with a panel for each stage, which marks the epoch with the lowest validation loss."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (name, history) in zip(figure.subplots(1, len(histories)), histories.items(), strict=True):
        epochs = np.arange(1, len(history.training) + 1)
        best = int(np.argmin(history.validation))
        axes.plot(epochs, history.training, label="training")
        axes.plot(epochs, history.validation, label="validation")
        axes.plot(best + 1, history.validation[best], "ko", label="weights kept")
        axes.set(title=name.capitalize(), xlabel="epoch", ylabel="loss")
        axes.legend()
    figure.savefig(path, dpi=100)
