import tomllib

import pytest

from scalegcl import InputError, config
from scalegcl.graph.store import Shape


def test_flags_beat_the_file_and_the_file_beats_the_recipe(cli, tmp_path, datasets):
    datasets("Cora")
    (tmp_path / "my.toml").write_bytes(b"\xef\xbb\xbfseed = 5\r\n[train]\r\nepochs = 9\r\n[encoder]\r\nwidth = 16\r\n")
    cli("train", "cora", "--out", tmp_path / "run", "--config", tmp_path / "my.toml", "--epochs", 2, "--set", "seed=6")
    saved = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert (saved["train"]["epochs"], saved["seed"], saved["encoder"]["width"]) == (2, 6, 16)
    assert saved["encoder"]["scaling"] == "row"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("encoder.widht=3", "Did you mean encoder.width?"),
        ("width=3", "Did you mean encoder.width?"),
        ("encoder=3", "no setting encoder"),
        ("encoder.width=0", "encoder.width = 0"),
        ("encoder.width", "has no value"),
        ("train.learning_rate=nan", "finite"),
        ("method=gdd", "Did you mean ggd?"),
        ("resources.memory=lots", "such as 512MB"),
    ],
)
def test_a_wrong_setting_is_explained(assignment, message):
    with pytest.raises(InputError, match=message):
        config.gather(None, [assignment])


@pytest.mark.parametrize(
    ("text", "size"), [("4GB", 4 * 10**9), ("1.5 gib", 3 * 2**29), ("512M", 512 * 10**6), (77, 77)]
)
def test_sizes(text, size):
    assert config.resources_of(config.gather(None, [], memory=text)).memory == size


@pytest.mark.parametrize(("text", "fan_outs"), [("5", [5, 5, 5]), ("5,4,3", [5, 4, 3]), ("[5, 4, 3]", [5, 4, 3])])
def test_fan_outs(text, fan_outs):
    overrides = config.gather(None, [f"sampler.num_neighbors={text}", "recipe=paper"])
    assert config.resolve(overrides, Shape(10, 10, 1, recipe="ogbn-arxiv")).fan_outs == fan_outs
