import pytest

from prefs_recs.runtime.errors import PrefsError, import_dependency


def test_broken_dependency_error_names_the_package_and_the_cause(tmp_path, monkeypatch):
    (tmp_path / "broken_solver.py").write_text("raise ImportError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(PrefsError, match=r"requires broken_solver, .*libgomp\.so\.1"):
        import_dependency("broken_solver.als")
