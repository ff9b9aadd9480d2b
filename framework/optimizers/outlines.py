"""The optimizers whose step can be known from its outline, with the gradient and the rule left unbuilt."""

from framework.optimizers.adam import Adam, Adamax, AdamW
from framework.optimizers.base import Optimizer, public_attributes
from framework.optimizers.rules import SGD, Adadelta, AdaGrad, RMSprop

# Their rules read nothing but their arguments and their public attributes. By exact type: a subclass may read anything.
_RULES: dict[type, object] = {kind: kind.rule for kind in (SGD, AdaGrad, RMSprop, Adadelta, Adam, AdamW, Adamax)}


def can_outline(optimizer: Optimizer) -> bool:
    """If not, its step is built in full, and known by the fingerprint of what it computes."""
    if _RULES.get(type(optimizer)) is not type(optimizer).rule:
        return False
    if optimizer.settings()["rows_only"]:  # which looks into the gradient's graph
        return False
    return all(isinstance(value, int | float | str | None) for _, value in public_attributes(optimizer))
