import pytest
import torch

from backbones import ClipBackbone, Motion, Standardise, encode_plans, pool_clips
from planner import SubPrompt
from pr_support.parsing.chart import LAYERS
from pr_support.pretrained import roberta

WORDS = ("panda", "lying", "down", "and", "eating")


def test_each_sub_prompt_is_encoded_by_itself_and_phrases_are_means_over_their_own_words():
    (phrases,) = encode_plans([[SubPrompt(WORDS, (0,), (1, 2)), SubPrompt(WORDS, (0,), (4,))]])
    whole, first, second = (x[:, 0] for x in roberta.encode_words([WORDS, WORDS[:3], ("panda", "eating")]))
    expected = whole, torch.stack([first[0], second[0]]), torch.stack([first[1:].mean(0), second[1]])
    torch.testing.assert_close([x.float() for x in phrases], list(expected), atol=1e-2, rtol=1e-2)
    assert not torch.allclose(*phrases.nouns, atol=1e-2)


def test_a_sentence_that_the_parser_has_read_skips_six_layers_and_gets_the_same_vectors(monkeypatch):
    monkeypatch.setattr(roberta, "_halfway", {})
    sentences, rows = [WORDS[:2], WORDS[:3], WORDS], []
    expected = roberta.encode_words(sentences)
    roberta.encode_words(sentences[::2], LAYERS)
    with roberta.load()[1].encoder.layer[5].register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        torch.testing.assert_close(roberta.encode_words(sentences), expected, atol=1e-4, rtol=1e-4)
    assert rows == [1]


def test_the_whole_sub_prompt_stands_in_for_a_missing_phrase():
    (phrases,) = encode_plans([[SubPrompt(WORDS, (), (1, 2)), SubPrompt(WORDS, (0,), ())]])
    assert torch.equal(phrases.nouns, phrases.verbs) and phrases.nouns.isfinite().all()


def test_standardising_centres_every_channel_and_survives_a_constant_one():
    rows, standardise = torch.randn(500, 3) * torch.tensor([1, 1, 0]) + 40, Standardise(3)
    standardise.fit(rows)
    assert standardise(rows).mean(0).abs().max() < 1e-4 and 0.9 < standardise(rows)[:, 0].std() < 1.1


def test_motion_is_the_same_at_any_stride():
    times = torch.arange(7.0)[None]
    places, motion = 0.02 * times[..., None, None].expand(1, 7, 2, 4), Motion(8)
    torch.testing.assert_close(motion(places[:, ::3], times[:, ::3]), motion(places, times)[:, ::3])


def test_pooling_normalises_rows_averages_them_evenly_and_takes_the_mean_away():
    rows = torch.tensor([[3.0, 0], [0, 5], [0, 2], [0, 9]])
    assert (pool_clips(rows, 2) + torch.tensor([0.25, 0.75])).tolist() == [[0.5, 0.5], [0, 1]]
    assert (pool_clips(rows[:2], 4) + 0.5).tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize(("shape", "tokens"), [((4096,), 512), ((1001,), 512), ((49, 16), 49), ((3,), 3)])
def test_flat_features_are_cut_into_tokens_and_spatial_ones_keep_theirs(shape, tokens):
    clips = torch.randn(2, 5, *shape, requires_grad=True)
    lifted = ClipBackbone(shape, 512, 8, 0.0)(clips)
    lifted.square().sum().backward()
    assert lifted.shape == (2, 5, tokens, 8) and clips.grad.all()
