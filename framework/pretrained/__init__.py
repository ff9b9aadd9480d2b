"""Published models, from a hub or a folder, as ordinary models made of this library's layers."""

from framework.pretrained.families.bert import Bert
from framework.pretrained.families.gpt2 import GPT2
from framework.pretrained.families.llama import Llama
from framework.pretrained.families.resnet import ResNet
from framework.pretrained.families.vit import ViT
from framework.pretrained.images import ImagePreparation
from framework.pretrained.loading import load
from framework.pretrained.tokenizer import Tokenizer

__all__ = ["GPT2", "Bert", "ImagePreparation", "Llama", "ResNet", "Tokenizer", "ViT", "load"]
