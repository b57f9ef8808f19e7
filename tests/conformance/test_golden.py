"""The golden vectors, ported to NumPy from their description in docs/conformance.md."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.special import erf, softmax

from refiner import Refiner
from tools import make_golden

GOLDEN = Path(__file__).parents[1] / "golden"


def bare_stage(weight, x, phrase, temporal):
    joined = np.concatenate([x, np.broadcast_to(phrase[:, None, None], x.shape)], axis=-1)
    q, k, v = (joined @ weight[part].T for part in "qkv")
    scores, mix = ("binc,bjnc->bnij", "bnij,bjnc->binc") if temporal else ("btic,btjc->btij", "btij,btjc->btic")
    attention = softmax(np.einsum(scores, q, k) / np.sqrt(x.shape[-1]), axis=-1)
    return {"joined": joined, "q": q, "k": k, "v": v, "attention": attention, "output": np.einsum(mix, attention, v)}


def layer_stage(weight, x, phrase, temporal):
    seen = {}

    def linear(name, x):
        seen[f"{name}.output"] = x @ weight[f"{name}.weight"].T + weight.get(f"{name}.bias", 0)
        return seen[f"{name}.output"]

    def norm(name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        seen[f"{name}.output"] = standard * weight[f"{name}.weight"] + weight[f"{name}.bias"]
        return seen[f"{name}.output"]

    seen["norm.input"] = x = linear("from_tokens", x) + linear("from_guide", phrase)[:, None, None]
    q, k, v = (part.reshape(*x.shape[:3], 2, 4) for part in np.split(linear("to_qkv", norm("norm", x)), 3, axis=-1))
    if temporal:
        offset = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
        decay = weight["time_bias.decay"][:, None, None] * np.log1p(abs(offset))
        seen["time_bias.output"] = bias = (weight["time_bias.direction"][:, np.sign(offset) + 1] - decay)[None]
        attended = np.einsum("bnhij,bjnhd->binhd", softmax(np.einsum("binhd,bjnhd->bnhij", q, k) / 2 + bias, -1), v)
    else:
        attended = np.einsum("bthij,btjhd->btihd", softmax(np.einsum("btihd,btjhd->bthij", q, k) / 2, -1), v)
    seen["to_out.input"] = attended.reshape(x.shape)
    seen["feed_forward.input"] = x = x + linear("to_out", seen["to_out.input"])
    hidden = linear("feed_forward.1", norm("feed_forward.0", x))
    seen["feed_forward.2.output"] = hidden = hidden * (1 + erf(hidden / np.sqrt(2))) / 2
    seen["feed_forward.output"] = linear("feed_forward.3", hidden)
    return seen | {"output": x + seen["feed_forward.output"]}


def under(prefix, tensors):
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


@pytest.mark.parametrize(("name", "stage", "w"), [("bare", bare_stage, ""), ("layer", layer_stage, ".weight")])
def test_a_numpy_port_reproduces_every_intermediate(name, stage, w):
    golden = load_file(GOLDEN / f"{name}.safetensors")
    tokens = golden["tokens"]
    for p in range(2):
        space = stage(under("weights.spatial.", golden), tokens, golden["nouns"][:, p], temporal=False)
        time = stage(under("weights.temporal.", golden), space["output"], golden["verbs"][:, p], temporal=True)
        residual = tokens @ golden[f"weights.residual{w}"].T
        tokens = residual + time["output"]
        ported = {"residual.output": residual, "output": tokens}
        ported |= {f"spatial.{key}": x for key, x in space.items()} | {f"temporal.{key}": x for key, x in time.items()}
        torch.testing.assert_close(ported, under(f"step{p}.", golden), rtol=0, atol=1e-5, check_dtype=False)
    np.testing.assert_allclose(tokens, golden["output"], rtol=0, atol=1e-5)


def test_the_refiner_gives_the_golden_output():
    golden = {name: torch.from_numpy(x) for name, x in load_file(GOLDEN / "layer.safetensors").items()}
    refiner = Refiner(dim=8, heads=2, expansion=2)
    refiner.load_state_dict(under("weights.", golden))
    torch.testing.assert_close(refiner(golden["tokens"], golden["nouns"], golden["verbs"]), golden["output"])


def test_the_tool_rebuilds_the_files(tmp_path):
    make_golden.main(tmp_path)
    for name in ("bare.safetensors", "layer.safetensors"):
        torch.testing.assert_close(load_file(tmp_path / name), load_file(GOLDEN / name), rtol=0, atol=1e-5)
