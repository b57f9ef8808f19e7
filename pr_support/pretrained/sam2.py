"""SAM 2, frozen and without its memory: the mask of whatever a box holds, one frame at a time."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pr_support.devices import full_precision
from pr_support.pretrained.frozen import as_input, load_frozen, pixel_window
from pr_support.pretrained.hub import fetch, named_errors

NAME = "facebook/sam2.1-hiera-tiny"
FOR_VIDEO = r"memory_|object_pointer|no_object|occlusion|^mask_downsample"  # weights that single frames do not need
SIDE = 512  # a fifth of the cost of the 1,024 that it was trained at
TINY = 1 / 8  # of the frame. A box with both sides below this has under 16 x 16 logits, so it gets a close-up...
CLOSE_UP_SIDE, MARGIN = 256, 0.4  # ...at this size, with this share of its own size around it
INSIDE = -1.0  # the logit above which a pixel is the object's. At 0, thin legs and tails go missing.


def _attend_in_windows(module: Any, hidden_states: Tensor, **unused: Any) -> Tensor:
    """Hiera's attention on [b, h, w, c] windows. transformers' own spends a seventh of a frame on unused scores."""
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
    from transformers.models.sam2.modeling_sam2 import do_pool

    q, k, v = module.qkv(hidden_states).chunk(3, dim=-1)
    pooled = do_pool(q, module.query_stride)
    heads = module.num_attention_heads
    q, k, v = (rearrange(x, "b h w (heads d) -> b heads (h w) d", heads=heads) for x in (pooled, k, v))
    attend = ALL_ATTENTION_FUNCTIONS[module.config._attn_implementation]
    attended, _ = attend(module, q, k, v, None, scaling=module.scale)
    return module.proj(attended.reshape(pooled.shape))


@cache
def load(name: str, side: int) -> Any:
    from transformers import Sam2Config, Sam2Model

    source = fetch(name)
    with named_errors(name):
        config = Sam2Config.from_dict(Sam2Config.get_config_dict(source)[0] | {"model_type": "sam2"})
    config.prompt_encoder_config.image_size = side
    config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    network = load_frozen(Sam2Model, source, harmless=FOR_VIDEO, config=config)
    hiera = network.vision_encoder.backbone
    hiera._get_pos_embed = cache(hiera._get_pos_embed)  # the same for every frame, and a twentieth of its cost
    for block in hiera.blocks:
        block.attn.forward = partial(_attend_in_windows, block.attn)
    return network


def _cut_out(name: str, side: int, image: Tensor, boxes: Tensor) -> np.ndarray:
    network = load(name, side)
    prompts = (side * boxes[None]).to(network.device)
    found = network(as_input(image, (side, side), network), input_boxes=prompts, multimask_output=False)
    logits = found.pred_masks[0].float().split(1)
    return np.stack([(F.interpolate(own, image.shape[1:], mode="bilinear")[0, 0] > INSIDE).cpu() for own in logits])


@torch.no_grad()
@full_precision()
def cut_out(name: str, frame: Tensor, boxes: Tensor) -> np.ndarray:
    """A uint8 [3, h, w] frame and [n, 4] boxes from 0 to 1 -> boolean [n, h, w] masks. No box affects another's."""
    _, h, w = frame.shape
    masks, sizes = np.zeros((len(boxes), h, w), bool), boxes[:, 2:] - boxes[:, :2]
    tiny = (sizes < TINY).all(-1).numpy()
    if not tiny.all():
        masks[~tiny] = _cut_out(name, SIDE, frame, boxes[~tiny])
    for n in np.flatnonzero(tiny):
        rows, columns = pixel_window(boxes[n] + MARGIN * torch.cat([-sizes[n], sizes[n]]), (h, w))
        window = torch.tensor([[columns.start / w, rows.start / h], [columns.stop / w, rows.stop / h]])
        within = (boxes[n] - window[0].repeat(2)) / (window[1] - window[0]).repeat(2)
        masks[n, rows, columns] = _cut_out(name, CLOSE_UP_SIDE, frame[:, rows, columns], within[None])[0]
    return masks
