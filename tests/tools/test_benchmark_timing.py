from functools import partial
from unittest.mock import Mock

import pytest
import torch

from pr_support import devices
from tools.benchmark.timing import timed_baseline


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_every_large_product_of_a_baseline_gets_onednn_while_it_is_timed(monkeypatch):
    monkeypatch.setattr(devices, "HAS_ONEDNN", True)
    monkeypatch.setattr(devices, "ONEDNN_MIN_PRODUCTS", 1000)  # the keys and values pass it, and the queries do not
    monkeypatch.setattr(torch, "mkldnn_convolution", convolution := Mock(wraps=torch.mkldnn_convolution))
    torch.manual_seed(0)
    attend = partial(torch.nn.MultiheadAttention(8, 2), torch.randn(3, 1, 8), *torch.randn(2, 50, 1, 8))
    torch.testing.assert_close(timed_baseline(attend)[1], attend())
    assert convolution.call_count == 2
