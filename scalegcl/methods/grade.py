"""GRADE (Wang, Wang, Shi and Song, NeurIPS 2022): GRACE on views that enlarge tails and purify heads."""

import copy
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Count, Settings, Whole, setting
from scalegcl.graph.adjacency import Adjacency
from scalegcl.graph.store import Shape
from scalegcl.kernels.keys import Key
from scalegcl.kernels.topology import Topology
from scalegcl.machine.device import Device
from scalegcl.methods.base import Context, Cost
from scalegcl.methods.grace import GRACE, ContrastOptions
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch
from scalegcl.sampling.rewiring import Rewiring, Rule, rewiring_bytes
from scalegcl.sampling.views import View

EXACT_UP_TO = 2**25  # values in the encoder's output
NEAREST_UP_TO = 50_000  # nodes
REFRESHES_PER_EPOCH = 4
VIEW_EDGES = 1.35  # for each edge of the graph, where degrees are as skewed as in the OGB graphs


class GradeOptions(ContrastOptions):
    """The method's own settings."""

    threshold: Count | Literal["auto"] = setting(
        "auto", "Nodes of lower degree are tails. `auto` is the mean degree, and at least 2"
    )
    warmup_steps: Whole | Literal["auto"] = setting(
        "auto", "The steps before the first refresh. `auto` is half of those that the run starts with"
    )
    refresh_steps: Count | Literal["auto"] = setting(
        "auto", "The steps between refreshes. `auto` is a quarter of an epoch, so 1 in full batch"
    )
    sketch_width: Whole | Literal["auto"] = setting(
        "auto",
        "The columns that similarities are taken from. 0 is exact. `auto` is 64 above 2²⁵ output values, "
        "and 32 above 5 million nodes",
    )
    partner_draws: Count = setting(1, "A tail takes the most similar of this many partners. 1 is the paper's")
    random_interpolation: bool = setting(
        True, "false takes the most similar partner of all, which is quadratic, so up to 50,000 nodes"
    )
    random_deletion: bool = setting(True, "false makes a head keep its most similar neighbours")


class GRADE(GRACE):
    """GRACE, whose two views are redrawn graphs after a warm-up."""

    Options = GradeOptions

    def __init__(self, encoder: Encoder, options: GradeOptions, context: Context) -> None:
        super().__init__(encoder, options, context)
        # The weights of the last refresh. With them a resumed run draws the same topologies again.
        self.refresher = copy.deepcopy(encoder).requires_grad_(False)
        self.refreshed_at: int | None = None
        self.topologies: list[Topology] = []

    @classmethod
    def resolve(cls, options: Any, settings: Settings, shape: Shape) -> GradeOptions:
        if not options.random_interpolation and shape.nodes > NEAREST_UP_TO:
            raise InputError(
                f"grade.random_interpolation=false compares all pairs of nodes, so it stops at {NEAREST_UP_TO:,}. "
                "For similar partners on a large graph, raise grade.partner_draws."
            )
        small = shape.nodes * settings.encoder.width <= EXACT_UP_TO
        sketch_width = 64 if shape.nodes <= 5_000_000 else 32
        automatic = {
            "threshold": shape.tail_threshold,
            "warmup_steps": settings.steps(shape.nodes) // 2,
            "refresh_steps": -(-settings.steps_per_epoch(shape.nodes) // REFRESHES_PER_EPOCH),
            "sketch_width": 0 if small else sketch_width,
        }
        return options.model_copy(update={key: automatic[key] for key in automatic if getattr(options, key) == "auto"})

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        width = options.sketch_width or settings.encoder.width
        view = int(VIEW_EDGES * shape.edge_bytes) + 12 * shape.nodes
        return replace(
            super().cost(options, settings, shape, device),
            kept=2 * view,
            encoded=shape.nodes * width * (2 if options.sketch_width else 4),
            refresh=rewiring_bytes(shape.nodes, shape.edges, width, device.grain),
            joined=view,
        )

    def phase(self, step: int) -> int:
        """The step of the latest refresh, or -1 in the warm-up."""
        since = step - self.options.warmup_steps
        if since < 0:
            return -1
        return step - since % self.options.refresh_steps

    def before_step(self, step: int) -> None:
        due = self.phase(step)
        if due >= 0 and due != self.refreshed_at:
            if due == step:
                self.refresher.load_state_dict(self.encoder.state_dict())
            self.refresh(Key.of(self.context.seed, due).child("refresh"))
            self.refreshed_at = due

    def refresh(self, key: Key) -> None:
        """Replace the two views."""
        self.topologies = []
        views = self.context.install(self._draw_views(key))
        self.topologies = [view.normalised(self.encoder.weighting) for view in views]

    def _draw_views(self, key: Key) -> list[Adjacency]:
        options = self.options
        context = self.context
        device = context.inputs.graph_device
        rule = Rule(
            options.threshold,
            options.edge_drop,
            options.partner_draws,
            options.random_interpolation,
            options.random_deletion,
        )
        directions = self.directions(key)
        key = Key(device.put(key.state), key.salt)
        rewiring = Rewiring(context.inputs.adjacency, directions, rule, device.grain)
        return [rewiring.draw(key.child(view), context.workers, context.keep) for view in range(2)]

    def directions(self, key: Key) -> Tensor:
        """Unit rows whose products are the similarities: exact, or from a random projection in half precision."""
        inputs = self.context.inputs
        width = self.encoder.width
        sketch = self.options.sketch_width
        if sketch:
            dtype = torch.float16
        else:
            dtype = torch.float32
        out = torch.zeros(inputs.num_nodes, sketch or width, dtype=dtype, device=inputs.topology.device)
        signs = (key.child("sketch").uniform(torch.arange(width * sketch)) - 0.5).sign().view(width, sketch)
        signs = inputs.device.put(signs)
        for first, rows in self.context.encode(self.refresher):
            inputs.device.copy(out[first : first + len(rows)], normalize(rows @ signs if sketch else rows))
        inputs.device.settle()
        return self.context.workers.all_reduce(out)

    def two_views(self, batch: Batch) -> list[View]:
        if not self.topologies:
            return super().two_views(batch)
        return [batch.view(self.options.feature_drop, topology=topology) for topology in self.topologies]
