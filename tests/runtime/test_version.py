from pathlib import Path

from prefs_recs.runtime.version import compute_package_fingerprint


def test_fingerprint_depends_on_the_code_but_not_on_line_endings(tmp_path, monkeypatch):
    sources = {"lf_module": b"a = 1\n", "crlf_module": b"a = 1\r\n", "other_module": b"a = 2\n"}
    for name, source in sources.items():
        Path(f"{name}.py").write_bytes(source)
    monkeypatch.syspath_prepend(tmp_path)
    lf_hash, crlf_hash, other_hash = map(compute_package_fingerprint, sources)
    assert lf_hash == crlf_hash != other_hash
