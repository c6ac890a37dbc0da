"""The labelled nodes' own table with nothing compressed, as a user would give it to a linear model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from scalegcl.graph.sparse import ITEM, field_key
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import Levels
from scalegcl.model.bags import Bag, vocabulary
from scalegcl.model.bounds import fit_bounds
from scalegcl.model.encoding import Encoding
from scalegcl.model.fitting import with_numbers
from scalegcl.model.raw import Reader

SCALED_ON = 2**13  # nodes


@dataclass(frozen=True)
class WholeTable:
    """Standardised numbers, a flag for each gap and each category, and the TF-IDF of each word."""

    read: Reader
    encoding: Encoding
    gains: np.ndarray  # of the numbers

    @classmethod
    def of(cls, graph: Graph, levels: Levels, nodes: np.ndarray) -> Self:
        """The table of a store's labelled type. A category or a word counts if two of these nodes have it."""
        read = Reader(graph, levels)
        kind = graph.labelled_type
        dense = [column for column in graph.dense_columns if column["type"] == kind]
        fields = [column for column in graph.fields if column["type"] == kind]
        codes = [column["name"] for column in dense if "category" in column["encoding"]]
        encoding = Encoding(codes=codes, kinds=[(each["name"], each["encoding"]) for each in fields], levels=levels)
        encoding = with_numbers(encoding, read, [column for column in dense if column["encoding"] != "category"], kind)
        items = graph.sparse_rows(nodes)
        if codes:
            items = read(nodes).items(codes)
        keys, counts = vocabulary(items, 2)
        is_word = np.isin(keys & ~ITEM, [field_key(each["name"]) for each in fields if each["encoding"] == "text"])
        rarity = np.log((1 + len(nodes)) / counts[is_word]).astype(np.float32)
        bags = [Bag(keys[~is_word]), Bag(keys[is_word], rarity)]
        encoding = replace(encoding, bags=[bag for bag in bags if bag.width])
        encoding = replace(encoding, bounds=fit_bounds(encoding, graph))
        numbers_alone = cls(read, replace(encoding, gaps=[], bags=[]), np.ones(len(encoding.numbers), np.float32))
        deviations = numbers_alone(nodes[:: len(nodes) // SCALED_ON + 1]).numpy().std(0, dtype=np.float64)
        return cls(read, encoding, np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 1e-30))

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.encoding.names)

    def __call__(self, nodes: np.ndarray) -> torch.Tensor:
        rows = self.encoding.encode(self.read(nodes), np.empty(0), np.array(True))
        rows[:, : len(self.gains)] *= self.gains
        return torch.from_numpy(rows)
