"""The Hungarian algorithm on a batch of tensors."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pr_support.devices import send


def assign(costs: Tensor) -> Tensor:
    """For [..., rows, columns] costs with rows <= columns, each row's own column at the least total cost: [..., rows].

    Costs that are not finite still get an answer, so that it is the loss that reports them.
    """
    problems = costs.detach().float().nan_to_num(0, 0, 0).flatten(end_dim=-3).cpu().numpy()
    columns = np.stack([linear_sum_assignment(problem)[1] for problem in problems])
    return send(torch.from_numpy(columns), costs.device).reshape(costs.shape[:-1])
