from pathlib import Path

import pytest

import prefs_recs as pr
from prefs_recs.io.encoding import detect_encoding
from tests.io.helpers import load_content


@pytest.mark.parametrize(
    ("item", "encoding"),
    [
        *((item, "utf-8") for item in ("Gift card €10", "Cola™", "★", "я")),
        *((item, "cp1251") for item in ("молоко", "Анна Каренина")),
        *((item, "cp1252") for item in ("café", "£5", "Zoë")),
        *(("★", encoding) for encoding in ("utf-16", "utf-16-le", "utf-32")),
    ],
)
def test_encoding_is_detected(item, encoding):
    content = "user,item\n" + "".join(f"{user},{item}\n{user},tea\n" for user in range(300))
    assert set(load_content(content.encode(encoding)).items.ids) == {item, "tea"}


def test_encoding_is_detected_from_the_last_line_of_a_large_file():
    content = "user,item\n" + "1,tea\n" * 900_000 + "1,café\n"
    assert "café" in load_content(content.encode("cp1252")).items.ids


@pytest.mark.parametrize(
    ("item", "encoding", "default_encoding"),
    [
        *(
            ("\u0410-1", name, "windows-1251")
            for name in ("cp1251", "utf-8", "utf-8-sig", "utf-16")
        ),
        ("café", "cp1252", "windows-1251"),
        ("молоко", "cp1251", "windows-1252"),
        ("café", "cp1252", "utf-8"),
        ("Łódź", "cp1250", "cp1250"),
        ("日本茶", "shift_jis", "shift_jis"),
    ],
)
def test_default_encoding_only_breaks_ties(item, encoding, default_encoding):
    path = Path("update.csv")
    path.write_text(f"user,item\n1,{item}\n", encoding=encoding)
    assert path.read_text(encoding=detect_encoding(path, default_encoding)).endswith(f"1,{item}\n")


def test_update_is_decoded_with_the_encoding_of_the_training_data():
    model = pr.Popularity().fit(load_content("user,item\n1,молоко\n".encode("cp1251")))
    Path("update.csv").write_text("user,item\n2,\u0410-1\n", encoding="cp1251")
    assert "\u0410-1" in model.update("update.csv").data.items.ids
