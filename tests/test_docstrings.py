import doctest
import inspect

import pytest

import scalegcl

PUBLIC = {name: getattr(scalegcl, name) for name in scalegcl.__all__ if name != "__version__"}
for kind in (scalegcl.Model, scalegcl.Embeddings):
    members = {name: each for name, each in vars(kind).items() if not name.startswith("_")}
    PUBLIC |= {f"{kind.__name__}.{name}": each for name, each in members.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The examples share one run."""
    return tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {"__name__": "__main__"}, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert tried and not failed
