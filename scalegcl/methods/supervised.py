"""The reference row: a GCN (Kipf and Welling, ICLR 2017) that is trained on the labels of the training nodes."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Section, Settings, Share, setting
from scalegcl.graph.source import UNLABELLED
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.methods.base import EDGE_DROP, FEATURE_DROP, Context, Cost, Method
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch


class Supervised(Method):
    """Cross-entropy on the batch's training nodes."""

    class Options(Section):
        """The method's own settings."""

        feature_drop: Share = setting(0.2, FEATURE_DROP)
        edge_drop: Share = setting(0.2, EDGE_DROP)

    # Another split would test it on labels that it has seen.
    trains_on = "evaluate.split", "evaluate.split_seed", "evaluate.cross_validate_below"

    def __init__(self, encoder: Encoder, options: Options, context: Context) -> None:
        super().__init__(encoder, options, context)
        known, classes = context.training_labels()
        self.classifier = nn.Linear(encoder.width, classes)
        if context.is_fine_tuning:  # A random classifier's first gradients would undo what the encoder has learnt.
            nn.init.zeros_(self.classifier.weight)
        self.labels = context.inputs.graph_device.put(known)

    @classmethod
    def resolve(cls, options: Any, settings: Settings, shape: Shape) -> Section:
        if not shape.classes:
            raise InputError(
                "--method supervised needs labels of classes. Prepare with --label-column, or choose another method."
            )
        if settings.evaluate.cross_validate_below:
            raise InputError("--method supervised has one split. Set evaluate.cross_validate_below=0.")
        return options

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        return Cost(
            (1,),
            4 * settings.encoder.width * shape.classes,
            4 * shape.nodes + 12 * settings.batch_size(shape.nodes) * shape.classes,
        )

    def loss(self, batch: Batch) -> Tensor:
        h = batch.view(self.options.feature_drop, self.options.edge_drop).encode(self.encoder)
        labels = batch.inputs.device.put(self.labels[batch.seeds]).long()
        count = batch.gather((labels != UNLABELLED).float()).sum().clamp(min=1)
        return cross_entropy(self.classifier(h), labels, ignore_index=UNLABELLED, reduction="sum") / count
