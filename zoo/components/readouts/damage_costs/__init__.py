"""The `damage_costs` readout of `uhd-fast`: a scene score, minus the cost of each distortion."""

from zoo.components.readouts.damage_costs.readout import DamageCosts

__all__ = ["DamageCosts"]
