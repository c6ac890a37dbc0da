import numpy as np

from scalegcl.graph.derived import derived
from scalegcl.storage.location import Location


def test_a_folder_that_another_worker_finishes_just_before_we_list_it_is_not_foreign(tmp_path, monkeypatch):
    folder = tmp_path / "arrays"

    def overtaken(location):
        monkeypatch.undo()
        derived(folder, lambda work: np.save(work / "values.npy", [1]))
        return location.names()

    monkeypatch.setattr(Location, "names", overtaken)
    assert derived(folder, lambda work: np.save(work / "values.npy", [2]))["values"].tolist() == [1]
