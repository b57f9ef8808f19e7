"""C3D (Tran et al. 2015) up to fc6, with the layer names of the Sports-1M state dict known as `c3d.pickle`."""

from pathlib import Path

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from pr_support.errors import InputError

# What the Sports-1M weights were trained on.
FPS = 30
CLIP_FRAMES = 16
FRAME_SIZE = (128, 171)
CROP = 112
BGR_MEAN = (90.25, 97.66, 101.41)

FINAL_SIDE = 4  # what the five poolings leave of the crop
WIDTH = 4096
STAGES = (
    {"conv1": 64},
    {"conv2": 128},
    {"conv3a": 256, "conv3b": 256},
    {"conv4a": 512, "conv4b": 512},
    {"conv5a": 512, "conv5b": 512},
)


class C3D(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        channels = 3
        for stage in STAGES:
            for name, width in stage.items():
                self.add_module(name, nn.Conv3d(channels, width, kernel_size=3, padding=1))
                channels = width
        self.fc6 = nn.Linear(channels * FINAL_SIDE**2, WIDTH)

    def forward(self, clips: Tensor) -> Tensor:
        """RGB clips [b, 16, 128, 171, 3] from 0 to 255 -> fc6 after its ReLU, [b, 4096]."""
        top, left = ((side - CROP) // 2 for side in FRAME_SIZE)
        bgr = clips[:, :, top : top + CROP, left : left + CROP].flip(-1).to(self.fc6.weight.dtype)
        x = rearrange(bgr - bgr.new_tensor(BGR_MEAN), "b t h w c -> b c t h w")
        for stage in STAGES:
            for name in stage:
                x = self.get_submodule(name)(x).relu()
            window = (1, 2, 2) if stage is STAGES[0] else (2, 2, 2)
            x = F.max_pool3d(x, window, padding=(0, 1, 1) if stage is STAGES[-1] else 0)
        return self.fc6(rearrange(x, "b c t h w -> b (c t h w)")).relu()


def load(path: Path) -> C3D:
    """Every tensor must be there and fit. The classifier's, fc7 and fc8, are not needed."""
    with torch.device("meta"):
        model = C3D()
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        state = {key: value.float() for key, value in state.items() if not key.startswith(("fc7.", "fc8."))}
    except OSError as error:
        raise InputError(f"{path}: cannot read C3D's weights: {error.strerror}") from error
    except Exception as error:  # what unpickling raises depends on where the file is damaged
        raise InputError(f"{path}: not a whole PyTorch state dict ({type(error).__name__})") from error
    try:
        model.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise InputError(f"{path}: not C3D's weights: {str(error).splitlines()[1].strip():.120}") from error
    return model
