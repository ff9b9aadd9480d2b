"""`Model`, `Sequential` and `Ensemble`: layers that can build, predict, save and load."""

from framework.model.arguments import Arguments as Arguments
from framework.model.blueprints import blueprint_of, differences
from framework.model.contents import describe_file as describe_file
from framework.model.ensemble import Ensemble
from framework.model.fields import as_rows as as_rows
from framework.model.figures import Figure as Figure
from framework.model.fitting import fit_layers as fit_layers
from framework.model.forward_pass import ForwardPass as ForwardPass
from framework.model.mean_weights import MeanWeights as MeanWeights
from framework.model.model import Model, Sequential
from framework.model.model import trained_method as trained_method
from framework.model.parts import storable
from framework.model.saving import header_of as header_of
from framework.model.timing import layer_times as layer_times
from framework.model.whole import load, save

# What users import. The names above that are not listed here are for the library's other packages.
__all__ = ["Ensemble", "Model", "Sequential", "blueprint_of", "differences", "load", "save", "storable"]
