"""The default recipe beside the baselines, on graphs that it is given as if we had never seen them."""

import argparse
import statistics
from pathlib import Path

from common import save

from scalegcl import api, config
from scalegcl.cli.printing import table
from scalegcl.commands import compare as comparison
from scalegcl.pipeline.job import RunJob
from scalegcl.report.summary import BASELINES, spread_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--data-root")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/default-recipe"))
    options = parser.parse_args()
    overrides = config.gather(None, ["recipe=default", *options.set, "evaluate.controls=true"], device=options.device)

    lines = []
    margins = []
    results = {}
    for source in options.sources:
        folder = options.out.absolute() / Path(source).name
        root = api.absolute_root(options.data_root)
        job = RunJob(str(folder), api.absolute(source), root, overrides)
        trained, *controls = results[source] = comparison.compare(job, ["ggd"], options.seeds, api.perform)["rows"]
        # The baseline that is best on the test nodes, which is the harder rival.
        margins.append(100 * (trained["test_score"]["mean"] - max(row["test_score"]["mean"] for row in controls)))
        scores = [spread_text(row["test_score"]) for row in (trained, *controls)]
        lines.append([Path(source).name, *scores, f"{margins[-1]:+.2f}", f"{trained['train_seconds']['mean']:.0f}"])
    table(["Test score %", "trained", *BASELINES.values(), "margin", "train s"], lines)
    print(f"Mean margin over the best baseline: {statistics.fmean(margins):+.2f}")
    save(options.out / "default-recipe.json", {"rows": results})


if __name__ == "__main__":
    main()
