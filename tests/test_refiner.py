import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from refiner import VARIANTS, Refiner
from tools.benchmark.literal import join, literal_refiner, self_attention

every_variant = pytest.mark.parametrize("variant", VARIANTS)
briefly = settings(max_examples=8)


@st.composite
def problems(draw, variant="full", least=1):
    """A Refiner with random float64 weights, and a batch of plans. Frames, tokens and steps number `least` or more."""
    torch.manual_seed(draw(st.integers(0, 2**32)))
    heads, t, n = draw(st.integers(1, 4)), draw(st.integers(least, 5)), draw(st.integers(least, 5))
    dim = heads * draw(st.integers(3, 4))
    lengths = draw(st.lists(st.integers(least, 4), min_size=1, max_size=4))
    b, p = len(lengths), max(lengths) + draw(st.integers(0, 1))
    refiner = VARIANTS[variant](dim, heads, expansion=draw(st.integers(1, 2))).double()
    for weight in refiner.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    inputs = [torch.randn(b, *shape, dim, dtype=torch.float64, requires_grad=True) for shape in [(t, n), (p,), (p,)]]
    return refiner, *inputs, torch.tensor(lengths)


def space(r, x, noun):
    return self_attention(r.spatial, join(x, noun), "n")


def time(r, x, verb):
    return self_attention(r.temporal, join(x, verb), "t")


# What each row of Table 4 puts in place of Eq. 2-3.
TABLE_4 = {
    "no-spatial": lambda r, x, noun, verb: time(r, x, verb),
    "no-temporal": lambda r, x, noun, verb: space(r, x, noun),
    "no-language": lambda r, x, noun, verb: self_attention(r.temporal, self_attention(r.spatial, x, "n"), "t"),
    "joint": lambda r, x, noun, verb: self_attention(r.joint, join(join(x, noun), verb), "t n"),
    "swapped": lambda r, x, noun, verb: space(r, time(r, x, verb), noun),
}


def literal_sample(variant, refiner, tokens, nouns, verbs):
    if variant in TABLE_4:
        for noun, verb in zip(nouns.unbind(1), verbs.unbind(1)):
            tokens = tokens @ refiner.residual.weight.T + TABLE_4[variant](refiner, tokens, noun, verb)
        return tokens
    steps = [literal_refiner(refiner, tokens, noun, verb) for noun, verb in zip(nouns.split(1, 1), verbs.split(1, 1))]
    return sum(steps) / {"sum": 1, "average": len(steps)}[variant]


def samples(tokens, nouns, verbs, num_steps):
    return [(tokens[[i]], nouns[[i], :p], verbs[[i], :p]) for i, p in enumerate(num_steps)]


def assert_same_value_and_gradient(got, expected, leaves):
    assert_close(got, expected)
    direction = torch.randn_like(got)
    assert_close(*(torch.autograd.grad(out, leaves, direction, materialize_grads=True) for out in (got, expected)))


@given(problems(), st.booleans())
def test_it_equals_the_literal_equations_in_value_and_gradient(problem, ragged):
    refiner, *inputs, num_steps = problem
    arguments = (*inputs, num_steps if ragged else None)
    leaves = [*inputs, *refiner.parameters()]
    assert_same_value_and_gradient(refiner(*arguments), literal_refiner(refiner, *arguments), leaves)


@pytest.mark.parametrize("variant", [*TABLE_4, "sum", "average"])
@briefly
@given(st.data())
def test_a_variant_equals_its_row_of_table_4_in_value_and_gradient(variant, data):
    refiner, *batch = data.draw(problems(variant))
    expected = torch.cat([literal_sample(variant, refiner, *sample) for sample in samples(*batch)])
    assert_same_value_and_gradient(refiner(*batch), expected, [*batch[:3], *refiner.parameters()])


@briefly
@given(problems("no-refiner"))
def test_without_a_refiner_the_tokens_are_unchanged(problem):
    refiner, tokens, *plans = problem
    assert torch.equal(refiner(tokens, *plans), tokens)


@every_variant
@briefly
@given(st.data())
def test_a_batch_gives_what_its_samples_give_alone_whatever_pads_it(variant, data):
    refiner, tokens, nouns, verbs, num_steps = data.draw(problems(variant))
    padding = (torch.arange(nouns.shape[1]) >= num_steps[:, None])[..., None]
    batch = tokens, nouns.masked_fill(padding, torch.nan), verbs.masked_fill(padding, torch.nan), num_steps
    assert_close(refiner(*batch), torch.cat([refiner(*sample) for sample in samples(*batch)]))


@every_variant
@briefly
@given(st.data())
def test_one_permutation_of_every_frames_tokens_permutes_the_output_alike(variant, data):
    refiner, tokens, *plans = data.draw(problems(variant, least=2))
    order = data.draw(st.permutations(range(tokens.shape[2])))
    assert_close(refiner(tokens[:, :, order], *plans), refiner(tokens, *plans)[:, :, order])


@every_variant
@briefly
@given(st.data())
def test_the_order_of_steps_matters_where_language_is_chained(variant, data):
    refiner, tokens, nouns, verbs, _ = data.draw(problems(variant, least=2))
    same = torch.allclose(refiner(tokens, nouns, verbs), refiner(tokens, nouns.flip(1), verbs.flip(1)))
    assert same == (variant in ("sum", "average", "no-language", "no-refiner"))


@given(problems(least=2))
def test_the_order_of_frames_matters(problem):
    refiner, tokens, *plans = problem
    assert not torch.allclose(refiner(tokens.flip(1), *plans).flip(1), refiner(tokens, *plans))


@pytest.mark.parametrize(("variant", "keys"), [("full", lambda t, n: n + t), ("joint", lambda t, n: n * t)])
@briefly
@given(st.data())
def test_attention_costs_what_the_paper_says_and_padding_costs_nothing(variant, keys, data):
    refiner, tokens, nouns, verbs, num_steps = data.draw(problems(variant, least=2))
    _, t, n, c = tokens.shape
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        refiner(tokens, nouns, verbs, num_steps)
    # QKᵀ and AV are the only batched products, and each takes a multiplication and an addition for a term.
    flops = counter.get_flop_counts()["Global"][torch.ops.aten.bmm]
    assert flops == 4 * num_steps.sum() * n * t * keys(t, n) * c


@pytest.mark.parametrize(("t", "n", "c", "saving"), [(6, 20, 256, 4.6), (128, 512, 128, 102.4)], ids=["RVOS", "VTG"])
def test_at_the_papers_sizes_two_attentions_cost_a_fraction_of_one_joint(t, n, c, saving):
    def counted(variant):
        with torch.device("meta"), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            VARIANTS[variant](c, heads=8)(torch.empty(1, t, n, c), torch.empty(1, 1, c), torch.empty(1, 1, c))
        return counter.get_flop_counts()["Global"][torch.ops.aten.bmm]

    assert counted("full") == 4 * n * t * (n + t) * c
    assert counted("joint") / counted("full") == pytest.approx(saving, abs=0.05)


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant != "no-refiner"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_autocast_a_small_change_to_w_still_counts(variant, dtype):
    torch.manual_seed(0)
    refiner, tokens, (nouns, verbs) = (
        VARIANTS[variant](8, 2),
        torch.randn(2, 3, 4, 8).to(dtype),
        torch.randn(2, 2, 1, 8),
    )
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        before = refiner(tokens, nouns, verbs)
        refiner.residual.weight.diagonal().add_(0.001)
        assert_close(refiner(tokens, nouns, verbs) - before, 0.001 * tokens.float(), atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant != "no-refiner"])
@briefly
@given(st.data())
def test_every_weight_gets_a_gradient(variant, data):
    refiner, *batch = data.draw(problems(variant, least=2))
    refiner(*batch).square().sum().backward()
    assert [name for name, w in refiner.named_parameters() if w.grad is None or w.grad.abs().max() < 1e-9] == []


@every_variant
def test_a_ragged_batch_runs_under_autocast(variant):
    torch.manual_seed(0)
    refiner = VARIANTS[variant](8, 2)
    batch = torch.randn(2, 3, 4, 8), torch.randn(2, 2, 8), torch.randn(2, 2, 8), torch.tensor([2, 1])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        rounded = refiner(*batch)
    assert_close(rounded.float(), refiner(*batch), rtol=0.05, atol=0.1)


@pytest.mark.parametrize(
    ("tokens", "nouns", "verbs", "num_steps", "message"),
    [
        ((3, 4, 8), (2, 2, 8), (2, 2, 8), None, "expected tokens"),
        ((2, 3, 4, 8), (2, 2, 8), (2, 3, 8), None, "expected tokens"),
        ((1, 3, 4, 8), (2, 2, 8), (2, 2, 8), None, "one batch size"),
        ((2, 3, 4, 8), (2, 2, 6), (2, 2, 6), None, "8 channels"),
        ((2, 3, 4, 8), (2, 0, 8), (2, 0, 8), None, "step counts"),
        ((2, 3, 4, 8), (2, 2, 8), (2, 2, 8), torch.tensor([1, 0]), "step counts"),
        ((2, 3, 4, 8), (2, 2, 8), (2, 2, 8), torch.tensor([1, 3]), "step counts"),
        ((2, 3, 4, 8), (2, 2, 8), (2, 2, 8), torch.tensor([1]), "step counts"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(tokens, nouns, verbs, num_steps, message):
    with pytest.raises(ValueError, match=message):
        Refiner(8, 2)(torch.zeros(tokens), torch.zeros(nouns), torch.zeros(verbs), num_steps)
