"""version-1.zip holds a graph and a run of `demo@0.01` as commit 689238f wrote them, less the report and the curves."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydantic import create_model

import scalegcl
from scalegcl import config
from scalegcl.base.settings import EmbedSettings, EncoderSettings
from scalegcl.model import model_file
from scalegcl.runs.stages.embed import embedding_key
from tests.support import close

MODEL_ID, EXPORT_KEY = "6f34c7e09c819ae8e52674789957b93f", "8ac9d7811f5b29a3a146b19cf8254c4f"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def test_an_old_run_is_current_gives_the_same_vectors_and_trains_on(cli):
    old = np.array(scalegcl.load_embeddings("run").vectors)
    assert cli("run", "graph", "--out", "run").err == ""
    cli("embed", "run", "--out", "again.npy")
    close(scalegcl.load_embeddings("again.npy").vectors, old)
    assert scalegcl.load_embeddings("again.npy").manifest["model"] == MODEL_ID
    assert "Resuming at step 2 of 3" in cli("run", "graph", "--out", "run", "--epochs", 3).err


@pytest.mark.parametrize(("value", "same"), [(0, True), (1, False)])
def test_a_later_setting_changes_the_model_id_and_the_export_key_only_off_its_default(monkeypatch, value, same):
    encoder, embed = (create_model("Later", __base__=each, later=(int, 0)) for each in (EncoderSettings, EmbedSettings))
    monkeypatch.setattr(model_file, "EncoderSettings", lambda **stored: encoder(**stored, later=value))
    assert (model_file.Model.of_run("run").id == MODEL_ID) == same

    run = json.loads(Path("run/run.json").read_text())
    settings = config.validate(run["settings"])
    settings = settings.model_copy(update={"embed": embed(**settings.embed.model_dump(), later=value)})
    assert (embedding_key(MODEL_ID, run["graph"]["fingerprint"], settings) == EXPORT_KEY) == same


def test_verify_checks_what_was_stored_without_checksums_as_far_as_it_can(cli):
    assert "No checksum" in cli("verify", "run").out and "1 whole, 0 damaged" in cli("verify", "graph").out
    for file in map(Path, ("graph/features.npy", "run/model.safetensors")):
        file.write_bytes(file.read_bytes()[:-1] + b"\x01")
        assert "Damaged" in cli("verify", file.parent, status=2).out
