"""What the CPU's kernels and a GPU's both offer."""

from typing import Protocol

import torch
from torch import Tensor

from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import PLAIN_HOP, Activation, Affine, Block, Hop, Topology


class Kernels(Protocol):
    """The operations that a backend provides."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        """An empty tensor."""

    def permute(self, ids: Tensor, size: int, key: Key) -> Tensor:
        """The images of int32 `ids` under the key's bijection of range(size)."""

    def mask(self, values: Tensor, rate: float, key: Key) -> Tensor:
        """A vector with each value set to 0 with this probability."""

    def walk(self, indptr: Tensor, indices: Tensor, nodes: Tensor, steps: int, key: Key) -> Tensor:
        """Where a uniform random walk from each node ends. A node without neighbours stays."""

    def sample(
        self, topology: Topology, nodes: Tensor, k: int, key: Key, drop: EdgeDrop | None
    ) -> tuple[Tensor, Tensor]:
        """Node ids and weights, both [nodes, 1 + k], whose weighted sums estimate rows of the topology."""

    def gather_features(self, x: Tensor, index: Tensor, weight: Tensor, affine: Affine, dtype: torch.dtype) -> Tensor:
        """Weighted sums of scaled rows, straight out of the feature table."""

    def aggregate(self, x: Tensor, block: Block, activation: Activation | None) -> Tensor:
        """The block's sums of the activated rows of x."""

    def spread(
        self, grad: Tensor, x: Tensor, block: Block, activation: Activation | None, out: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        """Write the gradient of `aggregate` for x to `out`, and return those for an activation's bias and slope."""

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """a @ b."""

    def sample_product(self, a: Tensor, b: Tensor) -> Tensor:
        """a @ b, where one of a's sizes is a sample's, and so differs from step to step."""

    def rounded_product(self, a: Tensor, b: Tensor) -> Tensor:
        """a @ b in float32. A GPU's tensor cores may round the factors to three decimal digits first."""

    def add_affine(self, h: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, mass: Tensor | None = None) -> Tensor:
        """h + x @ matrix + bias, with gradients. Row i gets the bias mass[i] times. It may overwrite h."""

    def propagate(
        self, topology: Topology, x: Tensor, drop: EdgeDrop | None, out: Tensor, hop: Hop = PLAIN_HOP
    ) -> Tensor:
        """out = topology @ x, or what the hop makes of it, summed in float32."""
