"""The positional model path after an option that takes multiple values."""


def test_model_path_after_user_ids_is_not_parsed_as_user_id(prefs):
    prefs("train", "sample", "-m", "popularity")
    prefs("train", "sample", "-m", "ease", "-o", "shop.bin")
    expected = prefs.json("recommend", "shop.bin", "--user", 1)
    assert prefs.json("recommend", "--user", 1, "shop.bin") == expected
