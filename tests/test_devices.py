import copy

import torch

from pr_support import devices
from refiner import Refiner


def test_the_cpu_fast_paths_change_neither_values_nor_gradients(monkeypatch):
    monkeypatch.setattr(devices, "VALUES_IN_CACHE", 200)
    monkeypatch.setattr(devices, "ONEDNN_MIN_PRODUCTS", 0)
    torch.manual_seed(0)
    plain, inputs = Refiner(16, 2), (torch.randn(2, 7, 5, 16), torch.randn(2, 2, 16), torch.randn(2, 2, 16))
    devices.use_onednn(fast := copy.deepcopy(plain))
    devices.work_in_pieces(fast)
    outputs = [
        (out := one(*inputs), *torch.autograd.grad(out.sin().sum(), [*one.parameters()])) for one in (plain, fast)
    ]
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)


def test_inference_leaves_each_module_in_the_mode_that_it_had():
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout().eval())
    with devices.inference(model):
        assert not any(module.training for module in model.modules()) and not torch.is_grad_enabled()
    assert [module.training for module in model.modules()] == [True, True, False]
