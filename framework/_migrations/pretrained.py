"""The names that 0.1.0's pickles have for parts of published models."""

from framework.pretrained.families.blocks import PreNormBlock

_Block = PreNormBlock  # GPT-2's
