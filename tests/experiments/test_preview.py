"""The HTML preview, from Python and from `prefs preview`."""

import re
import stat
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.experiments import preview_exposure
from prefs_recs.experiments.preview import write_preview
from prefs_recs.experiments.preview_cards import parse_image_source

PAGE_PATH = Path("preview.html")


class PageParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, text):
        self.builder.data(text)


def read_page():
    parser = PageParser()
    parser.feed(PAGE_PATH.read_text("utf-8"))
    return parser.builder.close()


def render_page(model, **options):
    write_preview(model, PAGE_PATH, **options)
    return read_page()


def get_text(element):
    return " ".join("".join(element.itertext()).split())


def find_texts(element, path):
    return [get_text(match) for match in element.iterfind(path)]


def find_articles(page, section):
    return page.findall(f".//section[@id='{section}']/article")


def list_card_ids(article):
    lists = [cards for cards in article.iter("ol") if "cards" in cards.get("class")]
    return [find_texts(cards, ".//code") for cards in lists]


def list_frequent_items(page):
    """Return the list count by item id, for each panel."""
    return [
        {item: int(count) for item, count in re.findall(r"(\S+) · (\d+) list", get_text(panel))}
        for panel in page.iterfind(".//section[@id='frequent']/div")
    ]


@pytest.fixture(scope="module")
def shop_model():
    """A model of 40 users with 1 to 14 orders, each of which includes postage."""
    rng = np.random.default_rng(0)
    rows = [
        (f"customer{user:02}", item, f"{user}-{order}")
        for user in range(40)
        for order in range(1 + user // 3)
        for item in ("POST", *map(str, rng.choice(30, 2, replace=False)))
    ]
    items = pd.DataFrame({"item": ["POST", *map(str, range(30))], "price": range(31)})
    items = items.assign(title="Product " + items["item"], brand=list("abc" * 11)[:31])
    orders = pd.DataFrame(rows, columns=["user", "item", "order_id"])
    return pr.WSR().fit(orders, items=items)


def test_lists_and_counts_equal_those_of_the_queries_with_the_same_rules(shop_model, prefs):
    shop_model.save("model.prefs")
    Path("excluded.txt").write_text("3\n")
    sent = shop_model.recommend(n=1)
    sent.to_csv("sent.csv", index=False)
    result = prefs.json(
        *("preview", "-n", 4, "--where", "price<25", "--max-per", "brand=2", "--include-seen"),
        *("--exclude", "excluded.txt", "--exclude-pairs", "sent.csv"),
        *("--user", "customer07", "--user", "unknown", "--item", "5"),
    )
    assert result == {"path": "preview.html"}

    rules = {"n": 4, "where": {"price": "<25"}, "max_per": {"brand": 2}, "exclude": ["3"]}
    lists = shop_model.recommend(include_seen=True, exclude_pairs=sent, **rules)
    popular = shop_model.recommend_popular(**rules)["item"].tolist()
    page = read_page()
    assert list(map(list_card_ids, find_articles(page, "users"))) == [
        [lists["item"][lists["user"] == "customer07"].tolist()],
        [popular],
        [popular],
    ]
    assert list_card_ids(*find_articles(page, "items")) == [
        shop_model.similar_items("5", **rules)["item"].tolist(),
        shop_model.recommend_together("5", **rules)["item"].tolist(),
    ]
    assert list_frequent_items(page) == [
        frame["item"].value_counts().to_dict()
        for frame in (lists, shop_model.recommend_together(**rules))
    ]
    assert {"price: <25", "At most 2 per brand"} <= set(find_texts(page, ".//ul/li"))
    assert "Not in the training data" in get_text(find_articles(page, "users")[1])
    assert "--blocklist FILE" in get_text(page)


def test_samples_are_ordered_by_activity_and_depend_only_on_the_seed(shop_model):
    texts = [get_text(render_page(shop_model, seed=seed)) for seed in (0, 0, 1)]
    assert texts[0] == texts[1] != texts[2]
    users = re.findall(r"User (customer\d+) (\d+) items", texts[0])
    item_counts = [int(count) for _, count in users]
    assert len(users) == 6 and item_counts == sorted(item_counts)
    assert item_counts[0] <= 5 and item_counts[-1] >= 18


def test_reasons_name_own_items_and_no_other_user(shop_model):
    assert "user" in shop_model.recommend("customer03", explain=True)["because"][0][0]
    page = render_page(shop_model, users="customer03")
    assert set(re.findall(r"customer\d+", PAGE_PATH.read_text("utf-8"))) == {"customer03"}
    article = find_articles(page, "users")[0]
    assert "From similar users" in get_text(article)
    history = find_texts(article, ".//ol[@class='rows history']//span[@class='title']")
    assert set() < set(find_texts(article, ".//em")) <= set(history)


def test_large_model_is_counted_on_a_stated_sample(shop_model, monkeypatch):
    monkeypatch.setattr(preview_exposure, "MAX_COUNTED_USERS", 7)
    monkeypatch.setattr(preview_exposure, "MAX_COUNTED_ITEMS", 5)
    page = render_page(shop_model, n=2)
    assert [sum(counts.values()) for counts in list_frequent_items(page)] == [14, 10]
    assert re.findall(r"a random sample of (\d+ \w+)", get_text(page)) == ["7 users", "5 items"]


def test_blocked_item_is_in_no_list_and_is_not_sampled(shop_model):
    shop_model.save("model.prefs")
    together_counts = list_frequent_items(render_page(shop_model))[1]
    assert next(iter(together_counts)) == "POST"
    model = pr.load_model("model.prefs")
    model.update(blocklist=["POST"])
    page = render_page(model, include_seen=True)
    assert "POST" not in find_texts(page, ".//code")
    assert "Blocked items: 1" in get_text(page)


def test_iterator_with_an_unknown_id_filters_all_lists_and_warns_once(shop_model, caplog):
    page = render_page(shop_model, only=iter(["1", "2", "missing"]))
    assert [set(counts) for counts in list_frequent_items(page)] == [{"1", "2"}] * 2
    assert caplog.text.count("missing") == 1
    assert "No item passes the rules." in get_text(render_page(shop_model, only="1", exclude="1"))


@pytest.mark.parametrize(
    ("columns", "expected_history"),
    [
        ({"item": list("abb")}, ["Item b ×2", "Item a"]),
        (
            {"item": list("abc"), "rating": [2, 4.5, 3]},
            ["Item b rated 4.5", "Item c rated 3", "Item a rated 2"],
        ),
        (
            {
                "item": list("aaab"),
                "event": ["view", "view", "purchase", "view"],
                "date": ["2024-03-20", "2024-03-21", "2024-03-22", "2024-03-25"],
            },
            ["Item b 2024-03-25 · view", "Item a 2024-03-22 · view ×2, purchase"],
        ),
    ],
)
def test_history_shows_counts_ratings_event_types_and_dates(columns, expected_history):
    page = render_page(pr.Popularity().fit(pd.DataFrame({"user": "u", **columns})))
    rows = page.iterfind(".//ol[@class='rows history']/li")
    assert [" ".join(map(get_text, row[1:])) for row in rows] == expected_history
    assert len(list_frequent_items(page)) == 1  # There are no orders.


def test_plugin_needs_only_learn_and_score(shop_model):
    class Constant(pr.Recommender):
        def learn(self, data):
            self.item_count = data.n_items

        def score(self, users):
            return np.ones((len(users), self.item_count))

    model = Constant().fit(shop_model.data)
    article = find_articles(render_page(model, users="customer00"), "users")[0]
    assert list_card_ids(article) == [model.recommend("customer00")["item"].tolist()]


def test_ids_titles_and_image_urls_stay_text(caplog):
    text = "\"'><script>{{ 7 * 7 }}</script>&amp;"
    item_ids = [text, "b", "c"]
    images = [f"https://example.com/{text}", "javascript:alert(1)", ""]
    items = pd.DataFrame({"item": item_ids, "title": [text, "x\u202ey", ""], text: images})
    events = pd.DataFrame({"user": [text, text, "u", "u"], "item": [*item_ids, "b"]})
    model = pr.EASE().fit(events, items=items)
    page = render_page(model, image_col=text, max_per={text: 1})
    assert not page.findall(".//script")
    assert {image.get("src") for image in page.iter("img")} == {images[0]}
    assert {f"User {text}", text, r"x\u202ey", "Item c"} <= set(find_texts(page, ".//h3"))
    assert "'javascript:alert(1)'" in caplog.text
    assert page.find(".//meta[@name='referrer']").get("content") == "no-referrer"
    assert page.find(".//meta[@http-equiv]").get("content").startswith("default-src 'none';")

    render_page(model)
    assert not re.search(r"src=|img-src|url\(|<link", PAGE_PATH.read_text("utf-8"))


@pytest.mark.parametrize(
    ("cell", "expected_source"),
    [
        (" HTTPS://example.com/a?w=1,2 ", "HTTPS://example.com/a?w=1,2"),
        ("http://example.com/a.png, http://example.com/b.png", "http://example.com/a.png"),
        ("//example.com/a.png", "https://example.com/a.png"),
        ("data:image/png;base64,AAAA", "data:image/png;base64,AAAA"),
        ("images/a b.JPG", "images/a b.JPG"),
        ("data:text/html,a.png", None),
        ("javascript:a.png", None),
        ("file:///a.png", None),
        ("\\\\example.com\\a.png", None),
        ("/\t/example.com/a.png", None),
        ("n/a", None),
    ],
)
def test_only_web_urls_data_images_and_relative_paths_are_image_sources(cell, expected_source):
    assert parse_image_source(cell) == expected_source


def test_page_is_no_more_readable_than_the_model(shop_model, prefs):
    shop_model.save("model.prefs")
    Path("model.prefs").chmod(0o600)
    PAGE_PATH.touch(0o644)
    prefs("preview", "--sample-size", 1)
    assert stat.S_IMODE(PAGE_PATH.stat().st_mode) == 0o600


def test_model_file_is_never_overwritten(shop_model, prefs):
    shop_model.save("model.html")
    content = Path("model.html").read_bytes()
    PAGE_PATH.symlink_to("model.html")
    assert "already an input" in prefs.error("preview", "model.html", "-o", "model.html")
    with pytest.raises(pr.PrefsError, match="is a model file"):
        write_preview(shop_model, PAGE_PATH)
    assert Path("model.html").read_bytes() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "page.csv"}, r"suffixes: \.html"),
        ({"model": "model.prefs"}, "^model must be an instance of Recommender"),
        ({"image_col": "brands"}, "Did you mean 'brand'"),
        ({"items": "missing"}, "Unknown item 'missing'"),
        ({"n": 0}, "n must be"),
        ({"sample_size": 0}, "sample_size must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_invalid_option_keeps_the_previous_page(shop_model, options, message):
    PAGE_PATH.write_text("previous")
    with pytest.raises(pr.PrefsError, match=message):
        write_preview(**{"model": shop_model, "path": PAGE_PATH} | options)
    assert PAGE_PATH.read_text() == "previous"
