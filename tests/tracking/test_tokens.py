import torch
from hypothesis import given
from hypothesis import strategies as st

from pr_support.tracking.tokens import follow


def followed(places, seed):
    """Look-alikes at [t, n, 4] places, shuffled in each frame -> the object that each track holds, [t, n]."""
    torch.manual_seed(seed)
    t, n, _ = places.shape
    shuffles = torch.rand(t, n).argsort(-1)
    shuffled = places.take_along_dim(shuffles[..., None], dim=1)
    return shuffles.gather(1, follow(torch.ones(1, t, n, 8), shuffled[None], torch.arange(t)[None].float(), n)[0])


@given(st.integers(0, 99))
def test_look_alikes_keep_their_tracks_when_they_cross(seed):
    x, places = torch.linspace(-0.4, 0.4, 10), torch.tensor([0, 0, 0.1, 1]).repeat(10, 2, 1)
    places[:, 0, 0], places[:, 1, 0] = x, -x
    held = followed(places, seed)
    assert (held == held[0]).all()


@given(st.integers(0, 99))
def test_a_track_takes_its_object_back_after_it_was_hidden(seed):
    places = torch.tensor([[-0.3, 0, 0.1, 1], [0.3, 0, 0.1, 1], [0, 0.4, 0.1, 0.02]]).repeat(12, 1, 1)
    places[4:8, 0] = torch.tensor([0.3, -0.4, 0, 0.01])
    held = followed(places, seed)
    assert (held[8:] == held[0]).all()


@given(st.integers(0, 999), st.integers(1, 8), st.integers(1, 6), st.booleans(), st.data())
def test_no_two_tracks_ever_share_a_token(seed, frames, tokens, alike, data):
    torch.manual_seed(seed)
    tracks, times = data.draw(st.integers(1, tokens)), torch.rand(2, frames).cumsum(1)
    looks, places = torch.randn(2, frames, tokens, 4), torch.rand(2, frames, tokens, 4)
    order = follow(looks * (not alike), places * (not alike), times, tracks)
    assert order.shape == (2, frames, tracks) and (order.sort().values.diff() > 0).all()
