"""Readouts, which turn the node vectors of each graph into a score."""

from zoo.components.readouts.base import ClosedForm, Readout

__all__ = ["ClosedForm", "Readout"]
