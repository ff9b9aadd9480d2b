"""The registry of families. Each has a `Config`: its settings, the model that they make, and its tensors' names."""

from framework.pretrained.families import bert, distilbert, gpt2, llama, roberta, timm_resnet, transformers_resnet, vit
from framework.pretrained.families.config import Config
from framework.pretrained.files import ModelFiles

# By the `model_type` in config.json. timm's files have none, and name an `architecture`.
FAMILIES: dict[str, type[Config]] = {
    "bert": bert.BertConfig,
    "distilbert": distilbert.DistilBertConfig,
    "roberta": roberta.RobertaConfig,
    "xlm-roberta": roberta.XLMRobertaConfig,
    "gpt2": gpt2.GPT2Config,
    "llama": llama.LlamaConfig,
    "qwen2": llama.Qwen2Config,
    "qwen3": llama.Qwen3Config,
    "vit": vit.ViTConfig,
    "resnet": transformers_resnet.ResNetConfig,
}


def config_of(files: ModelFiles) -> Config:
    """The settings in a model's config.json, as the record of its family."""
    values, source = files.json("config.json"), files.title("config.json")
    kind = values.get("model_type") or values.get("architecture")
    if str(kind) in FAMILIES:
        return FAMILIES[kind].of(values, source)
    if timm_resnet.is_known(str(values.get("architecture"))):
        return timm_resnet.TimmConfig.of(values, source)
    families = ", ".join(FAMILIES)
    if kind is None:
        raise ValueError(f'{source} names no architecture. In a copy, add "model_type", as one of: {families}.')
    raise ValueError(
        f"{source} names the architecture {kind!r}, which cannot be loaded. The families are {families}, and timm's "
        "ResNets. For another, write the model and use framework.weights.import_weights."
    )
