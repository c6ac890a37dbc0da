"""The model object: a finished run, with a method for each question that the commands answer."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scalegcl.api.inputs import Given, as_file, calling, check_keywords, is_path, overrides_of
from scalegcl.api.performing import absolute, absolute_root, perform
from scalegcl.base.errors import InputError
from scalegcl.base.progress import say
from scalegcl.base.strict import warn, watching
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.job import MIN_COSINE, Destination, ExportJob
from scalegcl.report.headline import headline
from scalegcl.report.predictions import prediction_summary
from scalegcl.report.recommendations import recommendation_summary
from scalegcl.storage.cache import LastingFolder, temporary_folder
from scalegcl.storage.location import Location, PathLike
from scalegcl.storage.manifests import METRICS
from scalegcl.storage.run_files import copy_run

if TYPE_CHECKING:
    import pandas

    from scalegcl.answers.scored import Question
    from scalegcl.exports.loading import Embeddings

Ids = Iterable[Any] | str | int


def _texts(ids: Ids) -> list[str]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        return [str(ids)]
    if hasattr(ids, "columns"):
        raise InputError("The ids must be a list or a Series, and not a whole DataFrame.")
    texts = [str(int(each)) if isinstance(each, float) and each.is_integer() else str(each) for each in ids]
    if not texts:
        raise InputError("The list of ids is empty. For every node, leave it out.")
    return texts


def _graph(graph: Any) -> str | None:
    if graph is None:
        return None
    if not is_path(graph):
        raise InputError(
            "graph must be what scalegcl.prepare returns, or its path. Prepare the tables as you did for fit."
        )
    return str(absolute(graph))


def _answer(
    write: Callable[[Location, Path], dict[str, Any]],
    out: PathLike | None,
    strict: bool,
    describe: Callable[[dict[str, Any]], list[Any]],
) -> "pandas.DataFrame":
    """Have a command write its file, and return the rows. Its summary's sentences go to standard error."""
    import pyarrow.parquet as pq

    from scalegcl.exports.answers import check_answers, copy_answers

    with calling(), watching(strict), temporary_folder() as work:
        file = Location(work / "answers.parquet")
        if out:
            check_answers(Location(out), write.__name__)
        summary = write(file, work)
        if out:
            copy_answers(file, Location(out))
        frame = pq.read_table(file.url).to_pandas()
    for part in describe(summary):
        if isinstance(part, str):
            say(part)
    for warning in summary.get("warnings", []):
        warn(warning)
    frame.attrs = summary | {"out": out and str(Location(out))}
    return frame


class Model:
    """A finished run: an encoder, its graph's vectors, and whatever `predict` has learnt. `fit` and `load` give one.

    Its answers are pandas DataFrames, with the columns of the commands' files. Each one's `attrs` has what the
    command prints with --json, such as its scores. Bad input raises `InputError`.

    >>> import scalegcl
    >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
    >>> print(model)
    A model of demo@0.05 in ...runs/demo
    ...
    """

    def __init__(self, run: PathLike, keeper: LastingFolder | None = None) -> None:
        self._run = RunFolder(str(Location(run)))
        self._keeper = keeper
        with calling():
            self._run.trained()

    def __fspath__(self) -> str:
        return str(self._run.root)

    def __repr__(self) -> str:
        title = f"A model of {self._run.trained()['graph']['name']} in {self._run.root}"
        return "\n".join([title, *(headline(self.metrics) if self.metrics else [])])

    @property
    def metrics(self) -> dict[str, Any]:
        """The vectors' scores beside the baselines', as metrics.json holds them. It is empty if nothing was scored.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> sorted(model.metrics["test"])
        ['accuracy', 'balanced_accuracy', 'macro_f1']
        """
        return dict(METRICS.read(self._run.root / "metrics.json") or {})

    def _question(self, graph: Any, memory: str | int | None, accept_drift: Sequence[str]) -> "Question":
        from scalegcl.answers.scored import Question

        root = absolute_root(None) if graph is not None else None
        return Question(self._run, _graph(graph), None, root, overrides_of(None, None, memory=memory), accept_drift)

    def embeddings(self, graph: PathLike | None = None, *, accept_drift: Sequence[str] = ()) -> "Embeddings":
        """Each node's vector.

        Args:
            graph: A newer graph from `prepare`, with the same columns. Nothing is trained.
            accept_drift: Its columns that may be far from those of the training day.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> model.embeddings().to_dataframe().index.name
        'id'
        """
        import numpy as np

        from scalegcl.exports.loading import load_embeddings

        if graph is None:
            embeddings = load_embeddings(self)
            if self._keeper is None:
                return embeddings
            return replace(embeddings, ids=np.array(embeddings.ids), vectors=np.array(embeddings.vectors))
        with temporary_folder() as work:
            self.export(work / "vectors.parquet", graph, accept_drift=accept_drift)
            return load_embeddings(work / "vectors.parquet")

    def export(
        self,
        out: PathLike,
        graph: PathLike | None = None,
        *,
        ids: Ids | None = None,
        changed_since: Sequence[PathLike] = (),
        min_cosine: float = MIN_COSINE,
        strict: bool = False,
        accept_drift: Sequence[str] = (),
        settings: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Write the vectors to files, as `scalegcl embed --out` does, and return the export's manifest.

        Args:
            out: A path or URL. One that ends in .parquet becomes a folder of Parquet files, and any other .npy.
            graph: A newer graph from `prepare`.
            ids: The only nodes to export.
            changed_since: The exports that an index has taken. Only what it lacks is written.
            min_cosine: A vector has changed if its cosine with the old one is below this.
            strict: Fail on any warning.
            accept_drift: The columns that may be far from those of the training day.
            settings: `embed` and `resources` settings, as in `{"embed.precision": "float16"}`.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> model.export("some.parquet", ids=[3, 4])["rows"]
        2
        """
        with calling(), temporary_folder() as work:
            listed = None if ids is None else _ids_file(ids, "ids", work)
            earlier = [str(Location(each)) for each in ([changed_since] if is_path(changed_since) else changed_since)]  # type: ignore[arg-type]
            destination = Destination(str(Location(out)), None, listed, earlier, min_cosine)
            overrides = overrides_of(None, settings)
            job = ExportJob(
                os.fspath(self), _graph(graph), None, overrides, False, strict, accept_drift, export=destination
            )
            manifest = perform(job)
        manifest.pop("job_warnings", None)
        for warning in manifest["warnings"]:
            warn(warning)
        return manifest

    def predict(
        self,
        labels: Any = None,
        *,
        graph: PathLike | None = None,
        target: str | None = None,
        threshold: float | None = None,
        explain: bool = False,
        task: str | None = None,
        out: PathLike | None = None,
        memory: str | int | None = None,
        strict: bool = False,
        accept_drift: Sequence[str] = (),
        **options: Any,
    ) -> "pandas.DataFrame":
        """Predict a class or a number for each node, as `scalegcl predict` does. What is learnt stays in the run.

        Args:
            labels: Ids and their labels: a DataFrame, a Series whose index is the ids, a dict or a file.
                Without it, the target is the one that the run has learnt, or else the graph's own label.
            graph: A newer graph from `prepare`, to predict for in place of the run's own.
            target: The name that the labels are kept under. Give it when the run has several.
            threshold: Of two classes, predict yes, or the rarer one, from this probability on.
            explain: Add each row's three largest reasons.
            task: "classes" or "number", if the labels could be either.
            out: A .parquet or .csv file to write too.
            memory: The budget of RAM, such as "4GB".
            strict: Fail on any warning.
            accept_drift: The columns of `graph` that may be far from those of the training day.
            **options: For `labels`, such as `id_column`, `label_column` and `node_type`.

        Returns:
            `id`, `prediction` and `learnt_from`, and for classes `probability` and a `probability_NAME` for each.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> risk = model.predict({node: node % 2 == 0 for node in range(40)}, target="even")
        >>> list(risk.columns)
        ['id', 'prediction', 'probability', 'probability_false', 'probability_true', 'learnt_from']
        >>> risk["prediction"].dtype
        dtype('bool')
        """
        from scalegcl.answers.predict import command

        def predict(file: Location, work: Path) -> dict[str, Any]:
            check_keywords(options, Model.predict)
            if options and labels is None:
                raise InputError(f"{min(options)} describes the table of labels. Give that too.")
            spec = None
            if labels is not None:
                spec = Given("", options | {"nodes": as_file(labels, "labels", work)}).tables("")
            request = command.Request(spec, target, task, threshold, explain, is_frame=not is_path(labels))
            return command.predict(self._question(graph, memory, accept_drift), request, file)

        frame = _answer(predict, out, strict, prediction_summary)
        classes = {name: name.lower() == "true" for name in frame.attrs["classes"]}
        if frame.attrs["task"] == "classes" and set(map(str.lower, classes)) == {"false", "true"}:
            frame["prediction"] = frame["prediction"].map(classes).astype(bool)  # As text, "false" would be true.
        return frame

    def recommend(
        self,
        ids: Ids | None = None,
        count: int = 10,
        *,
        repeats: bool = False,
        among: Any = None,
        from_type: str | None = None,
        to_type: str | None = None,
        graph: PathLike | None = None,
        out: PathLike | None = None,
        memory: str | int | None = None,
        strict: bool = False,
        accept_drift: Sequence[str] = (),
    ) -> "pandas.DataFrame":
        """List whom each node is likeliest to link to next, as `scalegcl recommend` does.

        Args:
            ids: The nodes that ask. Without it, all do.
            count: The length of a list.
            repeats: Also list the nodes that are linked already, such as what a user has bought before.
            among: The only ids to recommend, such as what is in stock: a list, a Series, a DataFrame or a file.
            from_type: The type that asks. By default it is the edge table's source.
            to_type: The type that is recommended. By default it is the edge table's target.
            graph: A newer graph from `prepare`. The encoder is not trained again.
            out: A .parquet or .csv file to write too.
            memory: The budget of RAM, such as "4GB".
            strict: Fail on any warning.
            accept_drift: The columns of `graph` that may be far from those of the training day.

        Returns:
            `id`, `neighbor`, `rank` and `score`, and on a graph with types `type` and `neighbor_type`.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> model.recommend([3, 4], count=2)["rank"].tolist()
        [1, 2, 1, 2]
        """
        from scalegcl.answers.recommend import command

        def recommend(file: Location, work: Path) -> dict[str, Any]:
            stock = None if among is None else _ids_file(among, "among", work)
            request = command.Request(from_type, to_type, count, repeats, stock)
            askers = [] if ids is None else _texts(ids)
            return command.recommend(self._question(graph, memory, accept_drift), request, askers, None, file)

        return _answer(recommend, out, strict, recommendation_summary)

    def score(
        self,
        pairs: Any,
        *,
        repeats: bool = False,
        from_type: str | None = None,
        to_type: str | None = None,
        graph: PathLike | None = None,
        out: PathLike | None = None,
        memory: str | int | None = None,
        strict: bool = False,
        accept_drift: Sequence[str] = (),
    ) -> "pandas.DataFrame":
        """Score given pairs by how likely they are to link, as `scalegcl recommend --pairs` does.

        Args:
            pairs: A DataFrame or a file with two columns of ids, or a list of pairs.

        The other arguments are those of `recommend`.

        Returns:
            `id`, `neighbor`, `score` and `linked`, in the order of `pairs`. A pair with an unknown id has no score.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> model.score([(3, 4), (3, 5)])["neighbor"].tolist()
        [4, 5]
        """
        import pandas

        from scalegcl.answers.recommend import command

        def recommend(file: Location, work: Path) -> dict[str, Any]:
            table = pairs
            if not is_path(pairs) and not hasattr(pairs, "columns"):
                rows = list(map(_texts, pairs))
                if {len(row) for row in rows} != {2}:
                    raise InputError("pairs must be a DataFrame, a file, or a list with two ids in each entry.")
                table = pandas.DataFrame(rows, columns=["id", "neighbor"])
            request = command.Request(from_type, to_type, repeats=repeats)
            question = self._question(graph, memory, accept_drift)
            return command.recommend(question, request, [], as_file(table, "pairs", work), file)

        return _answer(recommend, out, strict, recommendation_summary)

    def neighbors(
        self,
        ids: Ids | None = None,
        count: int = 10,
        *,
        unlinked: bool = False,
        from_type: str | None = None,
        to_type: str | None = None,
        exact: bool | None = None,
        out: PathLike | None = None,
        memory: str | int | None = None,
    ) -> "pandas.DataFrame":
        """List the nodes whose vectors are most similar, as `scalegcl neighbors` does.

        Args:
            ids: The nodes that ask. Without it, all do.
            count: The length of a list.
            unlinked: Leave out the nodes that an edge already joins.
            from_type: The type that asks.
            to_type: The type to look in. By default it is each node's own.
            exact: Whether a search for all nodes must be exact. By default it is, unless that is too slow.
            out: A .parquet or .csv file to write too.
            memory: The budget of RAM, such as "4GB".

        Returns:
            `id`, `neighbor`, `rank` and `score`, and on a graph with types `type` and `neighbor_type`.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> model.neighbors([3], count=5).shape
        (5, 4)
        """
        from scalegcl.answers.nearest import Request
        from scalegcl.answers.neighbors import write_neighbors

        def neighbors(file: Location, work: Path) -> dict[str, Any]:
            request = Request(
                self._run.root, count, from_type, to_type, unlinked, overrides=overrides_of(None, None, memory=memory)
            )
            return write_neighbors(request, file, exact, None if ids is None else _texts(ids))

        return _answer(neighbors, out, False, lambda _: [])

    def save(self, out: PathLike) -> "Model":
        """Copy the run to a new folder or URL, and return the model that is there.

        Args:
            out: It must be empty, or not exist.

        >>> import scalegcl
        >>> model = scalegcl.fit("demo@0.05", out="runs/demo", epochs=1, controls=False)
        >>> model.save("runs/kept").metrics == model.metrics
        True
        """
        with calling():
            copy_run(self._run.root, Location(out))
        return Model(out)


def _ids_file(ids: Any, role: str, work: Path) -> str:
    import pandas

    if not is_path(ids) and not hasattr(ids, "columns"):
        ids = pandas.DataFrame({"id": _texts(ids)})
    return as_file(ids, role, work)
