"""Published models, from a hub or a folder, as ordinary models made of this library's layers."""

from framework.pretrained.bert import Bert
from framework.pretrained.gpt2 import GPT2
from framework.pretrained.images import ImagePreparation
from framework.pretrained.loading import load
from framework.pretrained.resnet import ResNet

__all__ = ["GPT2", "Bert", "ImagePreparation", "ResNet", "load"]
