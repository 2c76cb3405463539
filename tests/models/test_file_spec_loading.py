from pathlib import Path

import pytest

import prefs_recs as pr
from prefs_recs.storage.model_file import read_model, write_model


def test_load_model_does_not_execute_python_file_named_in_model_file(sample):
    Path("untrusted.py").write_text("open('executed', 'w')")
    pr.Popularity().fit(sample).save("model.prefs")
    write_model(read_model("model.prefs")._replace(name="untrusted.py:Custom"), "model.prefs")
    with pytest.raises(pr.PrefsError, match="Unknown model"):
        pr.load_model("model.prefs")
    assert not Path("executed").exists()
