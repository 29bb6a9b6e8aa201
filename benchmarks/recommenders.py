"""Add three more recommendation models, with random weights, to a folder made by corpus.py."""

import itertools

import torch
from corpus import CLICKS, features, main, scorer, untrained
from torch import nn


class MixedWidths(nn.Module):
    """One table per feature, of widths 4 to 32 in no order, and a norm before the scorer."""

    def __init__(self):
        super().__init__()
        widths = (2 ** torch.randint(2, 6, (200,))).tolist()
        self.tables = nn.ModuleList(nn.Embedding(1000 + i, w) for i, w in enumerate(widths))
        self.norm, self.top = nn.LayerNorm(sum(widths) + 13), scorer(sum(widths))

    def forward(self, ids, dense):
        parts = [table(ids[:, i]) for i, table in enumerate(self.tables)]
        return self.top(self.norm(torch.cat([dense, *parts], 1)))


class PooledBags(nn.Module):
    """Forty bags of five ids, each with its own table, pooled by sum or by mean."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(1000 + 11 * i, 16) for i in range(40))
        self.top = scorer(40 * 16)

    def forward(self, ids, dense):
        bags = [table(ids[:, 5 * i : 5 * i + 5]) for i, table in enumerate(self.tables)]
        parts = [bag.sum(1) if i % 2 else bag.mean(1) for i, bag in enumerate(bags)]
        return self.top(torch.cat([*parts, dense], 1))


class FeatureCrosses(nn.Module):
    """Sixteen embeddings, and the dot product of each pair of them."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(1000 + 3 * i, 16) for i in range(16))
        self.top = scorer(16 * 16 + 120)

    def forward(self, ids, dense):
        rows = [table(ids[:, i]) for i, table in enumerate(self.tables)]
        crosses = [(a * b).sum(1, keepdim=True) for a, b in itertools.combinations(rows, 2)]
        return self.top(torch.cat([*rows, *crosses, dense], 1))


if __name__ == "__main__":
    designs = {"widths": MixedWidths, "bags": PooledBags, "crosses": FeatureCrosses}
    main({f"clicks_{name}_ts": (untrained(m), features, CLICKS) for name, m in designs.items()})
