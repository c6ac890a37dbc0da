"""Why GRADE's interpolation helps or not: how often a tail's partner, and its new neighbours, share its class."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

import scalegcl
from scalegcl.cli.printing import table
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import unit_rows
from scalegcl.kernels.keys import Key
from scalegcl.sampling.rewiring import Rewiring, Rule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished GRADE run with embed.hops=0, on a small labelled graph")
    run = parser.parse_args().run
    manifest = json.loads((run / "run.json").read_text())
    graph = Graph(Path(manifest["graph"]["folder"]))
    options = manifest["settings"]["grade"]
    topology = graph.adjacency
    labels = torch.from_numpy(np.array(graph.labels))
    directions = unit_rows(torch.from_numpy(np.array(scalegcl.load_embeddings(run).vectors)).float())
    is_tail = topology.indptr.diff() < options["threshold"]
    tails = is_tail.nonzero().flatten()

    def agreement(rows: torch.Tensor, others: torch.Tensor) -> str:
        return f"{100 * (labels[rows] == labels[others.long()])[is_tail[rows]].float().mean():.0f}"

    rows = [["the graph itself", "", agreement(topology.edge_rows(), topology.indices)]]
    for draws in (1, 4, 16):
        rewiring = Rewiring(topology, directions, Rule(options["threshold"], options["edge_drop"], draws))
        sizes, members = rewiring.rows(0, graph.num_nodes, Key.of(0))
        partners, _ = rewiring.partners(tails, Key.of(0))
        rows.append(
            [f"best of {draws}", agreement(tails, partners), agreement(torch.repeat_interleave(sizes), members)]
        )
    table(["Share of the tail's class, %", "partner", "neighbours"], rows)


if __name__ == "__main__":
    main()
