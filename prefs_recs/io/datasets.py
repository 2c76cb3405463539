"""Datasets that can be loaded by name: the bundled sample and MovieLens."""

import os
import zipfile
from pathlib import Path
from typing import NamedTuple

from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.filesystem import get_cache_directory, write_atomically

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens"


class Archive(NamedTuple):
    """The checksum of a zip file, and the paths of the two entries that are extracted."""

    md5: str
    ratings_entry: str
    items_entry: str


MOVIELENS_ARCHIVES = {
    "ml-100k": Archive("0e33842e24a9c977be4e0107933c0723", "ml-100k/u.data", "ml-100k/u.item"),
    "ml-1m": Archive("c4d9eecfca2ab87c1945afe126590906", "ml-1m/ratings.dat", "ml-1m/movies.dat"),
    "ml-10m": Archive(
        "ce571fd55effeba0271552578f2648bd", "ml-10M100K/ratings.dat", "ml-10M100K/movies.dat"
    ),
    "ml-20m": Archive(
        "cd245b17a1ae2cc31bb14903e1204af3", "ml-20m/ratings.csv", "ml-20m/movies.csv"
    ),
    "ml-25m": Archive(
        "6b51fb2759a8657d3bfcbfc42b592ada", "ml-25m/ratings.csv", "ml-25m/movies.csv"
    ),
}
DATASET_NAMES = ("sample", *MOVIELENS_ARCHIVES)
_RATINGS_FILE_NAMES = ("ratings.csv", "ratings.dat", "ratings.dat.gz", "u.data")
_ITEMS_FILE_NAMES = ("movies.csv", "movies.dat", "u.item")


def find_movielens_files(directory: Path) -> tuple[Path, Path | None] | None:
    """Return the ratings file and the item file if `directory` is an extracted MovieLens archive.

    Such a directory must not be read as the partitions of one table.
    """
    ratings_path = _find_first_file(directory, _RATINGS_FILE_NAMES)
    items_path = _find_first_file(directory, _ITEMS_FILE_NAMES)
    if ratings_path and (items_path or directory.name in DATASET_NAMES):
        return ratings_path, items_path
    return None


def fetch_dataset_files(name: str) -> tuple[Path, Path]:
    """Return a dataset's ratings file and item file, and download them if they are not cached."""
    if name == "sample":
        directory = Path(__file__).with_name("sample")
        if not directory.is_dir():  # a source checkout, not an installed wheel
            directory = Path(__file__).parents[2] / "data"
        return directory / "sample_ratings.csv", directory / "sample_items.csv"
    archive = MOVIELENS_ARCHIVES[name]
    directory = get_cache_directory() / "datasets"
    entries = (archive.ratings_entry, archive.items_entry)
    if not all((directory / entry).exists() for entry in entries):
        with zipfile.ZipFile(_download_archive(name, directory)) as zip_file:
            for entry in entries:
                (directory / entry).parent.mkdir(exist_ok=True)
                with write_atomically(directory / entry) as temporary_path:
                    temporary_path.write_bytes(zip_file.read(entry))
    return directory / archive.ratings_entry, directory / archive.items_entry


def _find_first_file(directory: Path, names: tuple[str, ...]) -> Path | None:
    return next((directory / name for name in names if (directory / name).is_file()), None)


def _download_archive(name: str, directory: Path) -> str:
    import pooch

    url = f"{os.environ.get('PREFS_MOVIELENS_URL', MOVIELENS_URL)}/{name}.zip"
    checksum = f"md5:{MOVIELENS_ARCHIVES[name].md5}"
    logger.info("Downloading %s from %s. GroupLens' terms of use apply.", name, url)
    pooch.get_logger().setLevel("WARNING")
    try:
        return str(pooch.retrieve(url, checksum, f"{name}.zip", directory))
    except (OSError, ValueError) as error:
        raise PrefsError(
            f"Cannot download {name}: {error}. Download {url} manually and pass its path."
        ) from error
