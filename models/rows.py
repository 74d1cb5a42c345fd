"""The `rows` torso, for a task whose actions each pick one row of a table.

The dense layers are given one row at a time, so all rows share them (Zaheer et al. 2017). A row of
zeros is padding: it has a Q-value, and changes no other. `kernels/rows.py` has the kernels.
"""

from itertools import pairwise

import torch
from torch import Tensor

from qsweep.models.batches import TaskSpec
from qsweep.models.operations import Operations


def row_inputs(inputs: Tensor, task: TaskSpec, ops: Operations) -> tuple[Tensor, Tensor]:
    """What the dense layers read for each row of each table, and the rows that are no padding.

    They read the row and whether it is no padding, then each column's mean, minimum and maximum,
    the share of rows in use, and the rest of the inputs.

    Args:
        inputs: The network's flat [sample, value] inputs.

    Returns:
        [sample * row, feature] values, and [sample, row] ones and zeros.
    """
    rows = task.actions
    parts = [inputs[:, start:stop].unflatten(1, (rows, -1)) for start, stop in task.table]
    table = torch.cat(parts, 2)
    edges = [0, *(edge for span in task.table for edge in span), inputs.shape[1]]
    rest = [inputs[:, start:stop] for start, stop in list(pairwise(edges))[::2]]

    is_used = (table != 0).any(2, keepdim=True)
    used = is_used.float()
    count = used.sum(1)
    has_rows = count > 0
    mean = ops.sum(table.mT) / count.clamp_min(1)
    lowest = torch.where(has_rows, table.masked_fill(~is_used, torch.inf).amin(1), 0)
    highest = torch.where(has_rows, table.masked_fill(~is_used, -torch.inf).amax(1), 0)
    shared = torch.cat([mean, lowest, highest, count / rows, *rest], 1)
    features = torch.cat([table, used, ops.repeat(shared, rows).mT], 2)
    return features.flatten(0, 1), used.squeeze(2)


def row_values(outputs: Tensor, used: Tensor, is_dueling: bool, ops: Operations) -> Tensor:
    """The [sample, row, atom] Q-values, from what the dense layers gave for each row.

    In a dueling network, each row gives a value and an advantage. The table's value is the mean of
    the rows' values, and the advantages are centred. Both means leave out padding.
    """
    outputs = outputs.unflatten(0, (-1, used.shape[1]))
    if not is_dueling:
        return outputs
    value, advantage = outputs.chunk(2, 2)
    terms = (value - advantage) * used[:, :, None]
    shift = ops.sum(terms.mT) / used.sum(1, keepdim=True).clamp_min(1)
    return advantage + ops.repeat(shift, used.shape[1]).mT
