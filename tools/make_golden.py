"""Write the golden vectors that docs/conformance.md describes: python -m tools.make_golden [--out DIR]."""

from pathlib import Path

import torch
import tyro
from einops import rearrange
from safetensors.torch import save_file
from torch import Tensor

from refiner import Refiner
from tools.benchmark.literal import join

BATCH, FRAMES, TOKENS, DIM, STEPS, HEADS = 2, 3, 5, 8, 2, 2


def draw_inputs() -> dict[str, Tensor]:
    shapes = {"tokens": (FRAMES, TOKENS), "nouns": (STEPS,), "verbs": (STEPS,)}
    return {name: torch.randn(BATCH, *shape, DIM).double() for name, shape in shapes.items()}


def bare_vectors() -> dict[str, Tensor]:
    """Eq. 2-4 with one head of attention and nothing else."""
    saved = draw_inputs()
    widths = {f"{stage}.{part}": 2 * DIM for stage in ("spatial", "temporal") for part in "qkv"} | {"residual": DIM}
    saved |= {f"weights.{name}": (torch.randn(DIM, width) / width**0.5).double() for name, width in widths.items()}

    def attend(p: int, stage: str, joined: Tensor, layout: str) -> Tensor:
        q, k, v = (joined @ saved[f"weights.{stage}.{part}"].T for part in "qkv")
        queries, keys, values = (rearrange(x, f"b t n c -> {layout}") for x in (q, k, v))
        attention = (queries @ keys.mT / DIM**0.5).softmax(dim=-1)
        out = rearrange(attention @ values, f"{layout} -> b t n c")
        parts = {"joined": joined, "q": q, "k": k, "v": v, "attention": attention, "output": out}
        saved.update({f"step{p}.{stage}.{name}": value for name, value in parts.items()})
        return out

    tokens = saved["tokens"]
    for p in range(STEPS):
        within_frames = attend(p, "spatial", join(tokens, saved["nouns"][:, p]), "b t n c")
        along_tracks = attend(p, "temporal", join(within_frames, saved["verbs"][:, p]), "b n t c")
        saved[f"step{p}.residual.output"] = residual = tokens @ saved["weights.residual"].T
        saved[f"step{p}.output"] = tokens = residual + along_tracks
    return saved | {"output": tokens}


def layer_vectors() -> dict[str, Tensor]:
    """This project's Refiner, with the input and output of each of its modules."""
    saved, refiner = draw_inputs(), Refiner(DIM, HEADS, expansion=2)
    for weight in refiner.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    saved |= {f"weights.{name}": weight for name, weight in refiner.double().state_dict().items()}
    names = {module: name for name, module in refiner.named_modules() if name}
    seen: dict[str, Tensor] = {}

    def keep(module: torch.nn.Module, arguments: tuple, output: Tensor) -> None:
        seen[f"{names[module]}.output"] = output
        if names[module].endswith((".norm", ".to_out", ".feed_forward")):  # no other module returns these
            seen[f"{names[module]}.input"] = arguments[0]

    for module in names:
        module.register_forward_hook(keep)
    tokens = saved["tokens"]
    for p in range(STEPS):
        seen["output"] = tokens = refiner.step(tokens, saved["nouns"][:, p], saved["verbs"][:, p])
        saved |= {f"step{p}.{name}": value for name, value in seen.items()}
    return saved | {"output": tokens}


def main(out: Path = Path("tests/golden")) -> None:
    """Compute in float64 from float32 inputs and weights, and store as float32."""
    out.mkdir(parents=True, exist_ok=True)
    for name, vectors in {"bare": bare_vectors, "layer": layer_vectors}.items():
        torch.manual_seed(0)
        with torch.no_grad():
            save_file({key: x.float().contiguous() for key, x in vectors().items()}, out / f"{name}.safetensors")


if __name__ == "__main__":
    tyro.cli(main)
