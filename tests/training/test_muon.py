import torch

from pr_support.training.muon import Muon


def test_muon_takes_the_steps_of_torchs_and_keeps_its_state_under_the_same_name():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(32, 32), (32, 32), (64, 32), (32, 96), (32, 32)]]
    ours, theirs = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    muon, stock = Muon(ours, 0.5), torch.optim.Muon(theirs, 0.01, 0.5, adjust_lr_fn="match_rms_adamw")
    muon.param_groups[0]["lr"] = 0.01
    for _ in range(3):
        for own, other in zip(ours[:-1], theirs):  # the last gets no gradient
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        muon.step()
        stock.step()
    for before, own, other in zip(start, ours, theirs):
        assert (own - other).norm() <= 0.02 * (other - before).norm()  # torch's rounds to bf16
        torch.testing.assert_close(muon.state[own], stock.state[other])
