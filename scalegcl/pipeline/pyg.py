"""A run's encoder and its graph, as PyG takes them."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from scalegcl import config
from scalegcl.graph.plain import PlainFeatures
from scalegcl.graph.splits import choose_split
from scalegcl.graph.store import Graph
from scalegcl.machine.host import host_share
from scalegcl.model.pyg_input import PygInput
from scalegcl.model.pyg_model import PygEncoder
from scalegcl.modelling.spectra import structure_for
from scalegcl.pipeline.finding import folder_of_graph, graph_of_run
from scalegcl.pipeline.folder import RunFolder
from scalegcl.storage.ids import ids_to_numpy
from scalegcl.vectors.model import Model

MASKS = {"train_mask": "train", "val_mask": "valid", "test_mask": "test"}


def _plain_features(model: Model, graph: Graph) -> torch.Tensor:
    rows = PlainFeatures(graph, fills=model.encoding.fills).rows(np.arange(graph.num_nodes))
    return torch.tensor(rows.toarray() if hasattr(rows, "toarray") else rows, dtype=torch.float32)


def _data(run: RunFolder, model: Model, encode: PygInput | None) -> Data:
    settings = config.resume(run.trained()["settings"], {})
    graph = graph_of_run(run, None, host_share(settings.resources))
    adjacency = graph.adjacency
    edge_index = torch.stack([adjacency.edge_rows(), adjacency.indices.long()])
    data = Data(x=encode.encoded(graph, edge_index) if encode else _plain_features(model, graph), edge_index=edge_index)
    data.ids = pd.Index(ids_to_numpy(graph.ids(0, graph.num_nodes)))  # PyG's loaders fail on a list or on text.
    if model.encoding.weighted:
        data.edge_weight = torch.tensor(graph.weights)
    if graph.shape.labelled:
        truth = torch.from_numpy(graph.truth(np.arange(graph.num_nodes)))
        data.y = truth if truth.dtype == torch.int64 else truth.float()
        split = choose_split(graph, settings.evaluate)
        for name, part in MASKS.items():
            data[name] = torch.from_numpy(np.isin(np.arange(graph.num_nodes), getattr(split, part)))
    return data


def pyg_encoder(folder: str) -> PygEncoder:
    """A run's encoder as PyG's layers. Its graph is read when it is first asked for."""
    run = RunFolder(folder)
    model = Model.of_run(folder)
    encode = None
    if not (model.encoding.is_plain or model.encoding.projection):
        fingerprint = run.started()["graph"]["fingerprint"]
        encode = PygInput(model.encoding, folder_of_graph(run), fingerprint, partial(structure_for, model))
    return PygEncoder(model.encoder, model.encoding, model.feature_names, partial(_data, run, model, encode), encode)
