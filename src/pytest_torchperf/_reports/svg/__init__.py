"""Plots as inline SVG. Colours come from the page's style sheet, so both themes work."""

from .axes import Axis, Point, around, counting, finite, linear, logarithmic, thinned
from .plot import Plot, spaced

__all__ = [
    "Axis",
    "Plot",
    "Point",
    "around",
    "counting",
    "finite",
    "linear",
    "logarithmic",
    "spaced",
    "thinned",
]
