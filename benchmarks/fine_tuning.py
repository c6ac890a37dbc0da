"""Fine-tuning's test score, beside that of the run it starts from and that of training on the labels from scratch."""

import argparse
from pathlib import Path

from common import save
from real_graphs import GRAPHS, prepared

import scalegcl
from scalegcl.cli.printing import table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", help="those of real_graphs.py, or named ones")
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("results/fine-tuning"))
    options = parser.parse_args()
    rows = []
    for name in options.graphs:
        graph = prepared(name, options.data_root, options.out / "graphs") if name in GRAPHS else name
        start = options.out / name / "start"
        variants = {
            "start": ("ggd", {}),
            "fine-tuned": ("supervised", {"train.init_from": str(start.absolute())}),
            "from scratch": ("supervised", {}),
        }
        runs = [
            scalegcl.run(
                graph,
                start.with_name(title),
                method=method,
                controls=False,
                data_root=options.data_root,
                settings=settings | {"recipe": "default"},
            )
            for title, (method, settings) in variants.items()
        ]
        score = runs[0]["verdict"]["score"]
        rows.append(
            [name, score, *(round(100 * run["test"][score], 1) for run in runs), runs[1]["fine_tuning"]["step"]]
        )
    table(["Graph", "score", *variants, "step kept"], rows)
    save(options.out / "fine-tuning.json", {"rows": rows})


if __name__ == "__main__":
    main()
