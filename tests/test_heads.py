import torch
from hypothesis import given
from hypothesis import strategies as st

from backbones import Clips, Language, Tracks
from heads import RVOSHead, VTGHead, candidate_spans, suppress
from pr_support.metrics import span_iou


def language(dim):
    return Language(torch.randn(1, 3, dim), torch.zeros(1, 3, dtype=torch.bool), None, None, None)


def test_every_frame_gets_a_mask_vector_of_its_own_from_the_selected_track():
    torch.manual_seed(0)
    tracks = Tracks(torch.zeros(1, 4, 3, 8), torch.randn(1, 4, 3, 5), torch.tensor([0.0, 1, 0]).expand(1, 4, 3))
    referred = RVOSHead(8, 5, heads=2, queries=2, layers=3, expansion=1)(tracks.tokens, tracks, language(8))
    assert referred.logits.shape == (3, 1, 2)
    torch.testing.assert_close(referred.mask_vectors[-1, :, 0], tracks.mask_vectors[:, :, 1], atol=0.02, rtol=0)


def test_at_inference_an_unsure_query_stays_on_one_track_and_never_blends_two():
    torch.manual_seed(0)
    tracks = Tracks(torch.randn(1, 200, 3, 8), torch.eye(3).expand(1, 200, 3, 3), torch.ones(1, 200, 3))
    head = RVOSHead(8, 3, heads=2, queries=1, layers=1, expansion=1).eval()
    vectors = head(tracks.tokens, tracks, language(8)).mask_vectors[-1, 0, 0]
    assert (vectors == vectors[0]).all() and sorted(vectors[0].tolist()) == [0, 0, 1]


@given(st.integers(1, 200), st.data())
def test_every_span_of_clips_has_a_candidate_that_nearly_equals_it(clips, data):
    start = data.draw(st.integers(0, clips - 1))
    assert span_iou(candidate_spans(clips), (start, data.draw(st.integers(start + 1, clips)))).max() > 0.9


def test_a_span_of_several_clips_can_outscore_each_of_them():
    torch.manual_seed(0)
    head, words, tokens = VTGHead(8, clips=10), language(8), torch.ones(1, 10, 2, 8).cumsum(-1)
    tokens[:, 3:7] *= -1
    for part in (head.segments.from_ends, head.segments.from_position[-1], head.segments.from_duration):
        torch.nn.init.zeros_(part.weight)
    best = [head(sign * tokens, Clips(tokens, torch.tensor([30.0])), words)[0].argmax() for sign in (1, -1)]
    assert [3, 7] in head.segments.spans[torch.stack(best)].tolist()


@given(st.integers(0, 999), st.integers(1, 12))
def test_suppression_equals_a_plain_loop(seed, clips):
    torch.manual_seed(seed)
    spans = candidate_spans(clips)
    scores, kept = torch.rand(len(spans)), []
    for index in scores.argsort(descending=True).tolist():
        if all(span_iou(spans[index], spans[other]) <= 0.4 for other in kept):
            kept.append(index)
    values, indices = suppress(spans, scores[None], keep=5)
    assert indices[values >= 0].tolist() == kept[:5]
