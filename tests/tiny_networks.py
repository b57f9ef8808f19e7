"""A ready model around small random networks of the real classes, loaded from folders as the real ones are."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    DetrConfig,
    DetrForObjectDetection,
    PreTrainedTokenizerFast,
    ResNetConfig,
    Sam2Config,
    Sam2Model,
    SiglipConfig,
    SiglipModel,
)

from ready import ReadyConfig, ReadyRVOS

LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny_detr():
    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"])
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "d_model": 32}
    return DetrForObjectDetection(DetrConfig(backbone_config=backbone, num_queries=6, init_std=0.5, **sizes))


def tiny_sam2():
    hiera = {"hidden_size": 8, "embed_dim_per_stage": [8, 16, 32, 64], "blocks_per_stage": [1, 2, 2, 2]}
    hiera |= {
        "model_type": "sam2_hiera_det_model",
        "global_attention_blocks": [],
        "num_attention_heads_per_stage": [1] * 4,
    }
    vision = {"backbone_config": hiera, "backbone_channel_list": [64, 32, 16, 8], "fpn_hidden_size": 32}
    vision |= {"model_type": "sam2_vision_model"}
    decoder = {"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 1, "iou_head_hidden_dim": 8}
    config = Sam2Config(vision_config=vision, prompt_encoder_config={"hidden_size": 32}, mask_decoder_config=decoder)
    return Sam2Model(config)


def tiny_siglip(folder):
    """Its tokenizer is saved in the folder."""
    words = {word: index for index, word in enumerate(["?", "the", "dog", "cat", "left", "right"])}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?").save_pretrained(folder)
    text = LAYERS | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 0}
    return SiglipModel(SiglipConfig(text_config=text, vision_config=LAYERS | {"image_size": 32}))


def tiny_ready(folder, **changes):
    torch.manual_seed(0)
    networks = {"detector": tiny_detr(), "matcher": tiny_siglip(folder / "matcher"), "cutter": tiny_sam2()}
    for role, network in networks.items():
        network.save_pretrained(folder / role)
    return ReadyRVOS(ReadyConfig(dim=16, **{role: str(folder / role) for role in networks} | changes)).eval()
