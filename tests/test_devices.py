import copy
from unittest.mock import Mock

import pytest
import torch

from pr_support import devices
from pr_support.errors import InputError
from refiner import Refiner


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_the_cpu_fast_paths_change_neither_values_nor_gradients(monkeypatch):
    monkeypatch.setattr(devices, "VALUES_IN_CACHE", 200)
    monkeypatch.setattr(devices, "ONEDNN_MIN_PRODUCTS", 0)
    monkeypatch.setattr(devices, "HAS_ONEDNN", True)  # it is right on any processor, and faster only on some
    monkeypatch.setattr(torch, "mkldnn_convolution", convolution := Mock(wraps=torch.mkldnn_convolution))
    torch.manual_seed(0)
    plain, inputs = Refiner(16, 2), (torch.randn(2, 7, 5, 16), torch.randn(2, 2, 16), torch.randn(2, 2, 16))
    devices.use_onednn(fast := copy.deepcopy(plain))
    devices.work_in_pieces(fast)
    outputs = [
        (out := one(*inputs), *torch.autograd.grad(out.sin().sum(), [*one.parameters()])) for one in (plain, fast)
    ]
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)
    assert convolution.call_count > 2 * 13  # more than two steps' layers would need whole
    with torch.no_grad():
        torch.testing.assert_close(fast(*inputs), outputs[0][0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "message"), [("tpu", "unknown device"), ("cuda:99", "cannot use cuda:99")])
def test_a_device_that_is_not_there_is_named(name, message):
    with pytest.raises(InputError, match=message):
        devices.choose_device(name)


def test_inference_leaves_each_module_in_the_mode_that_it_had():
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout().eval())
    with devices.inference(model):
        assert not any(module.training for module in model.modules()) and not torch.is_grad_enabled()
    assert [module.training for module in model.modules()] == [True, True, False]
