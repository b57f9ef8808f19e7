"""Where tensors live, and how matrices are multiplied there."""

import torch
from einops import rearrange
from torch import Tensor, nn

ONEDNN_MIN_PRODUCTS = 1 << 24  # below this, setting up oneDNN's kernel costs more than it saves


def default_device() -> torch.device:
    """This process's GPU if there is one, else the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


class OneDnnLinear(nn.Linear):
    """A linear layer that runs large float32 CPU inputs as a 1x1 convolution.

    PyTorch gives matrix products to MKL and convolutions to oneDNN. Only oneDNN uses AVX-512 on AMD processors.
    """

    def forward(self, x: Tensor) -> Tensor:
        plain_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not plain_cpu or x.numel() * self.out_features < ONEDNN_MIN_PRODUCTS:
            return super().forward(x)
        image = rearrange(x.reshape(1, -1, 1, self.in_features), "b h w c -> b c h w")
        out = torch.mkldnn_convolution(image, self.weight[:, :, None, None], self.bias, (0, 0), (1, 1), (1, 1), 1)
        return rearrange(out, "b c h w -> b h w c").reshape(*x.shape[:-1], self.out_features)


def use_onednn(model: nn.Module) -> None:
    """Turn a model's linear layers into `OneDnnLinear`, in place. Weights and their names stay as they are."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
