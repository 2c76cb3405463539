import gzip
import io
import zipfile

import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import RATINGS, UNIX_TIME_RATINGS, load_content


def to_csv(frame=UNIX_TIME_RATINGS, **options):
    return frame.to_csv(index=False, **options)


def to_zip(**csv_files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for stem, content in csv_files.items():
            archive.writestr(f"{stem}.csv", content)
    return buffer.getvalue()


def to_xlsx(**options):
    buffer = io.BytesIO()
    RATINGS.astype({"user": int}).to_excel(buffer, index=False, **options)
    return buffer.getvalue()


# The same ratings in every supported format and dialect, by file name.
FILE_CONTENTS = {
    "plain.csv": to_csv(),
    "no header.csv": to_csv(header=False),
    "tabs.txt": to_csv(sep="\t"),
    "pipes.txt": to_csv(sep="|", header=False),
    "spaces.txt": to_csv(sep=" ", header=False).replace(" ", "  "),
    "colons.dat": to_csv(header=False).replace(",", "::"),
    "semicolons.csv": to_csv(sep=";", decimal=","),
    "semicolons, no header.csv": to_csv(sep=";", decimal=",", header=False),
    "quoted decimal commas.csv": to_csv(decimal=","),
    "all quoted.csv": to_csv(quoting=1),
    "padded.csv": to_csv().replace(",", " , "),
    "crlf.csv": to_csv(lineterminator="\r\n"),
    "cr.csv": to_csv(lineterminator="\r"),
    "bom.csv": to_csv().encode("utf-8-sig"),
    "bom, no header.csv": to_csv(header=False).encode("utf-8-sig"),
    "utf16.txt": to_csv(sep="\t").encode("utf-16"),
    "windows.csv": to_csv().encode("cp1252"),
    "blank rows.csv": "\n" + to_csv().replace("\n", "\n\n", 2) + ",,,\n  \n",
    "preamble.csv": "Ratings export\nMade on, 2024\n\n" + to_csv(),
    "preamble, no header.csv": "Ratings export,,,\n" + to_csv(header=False),
    "excel sep line.csv": "sep=;\n" + to_csv(sep=";"),
    "trailing separator.csv": to_csv(header=False).replace("\n", ",\n"),
    "concatenated exports.csv": to_csv(UNIX_TIME_RATINGS[:3]) + to_csv(UNIX_TIME_RATINGS[3:]),
    "extra columns.csv": UNIX_TIME_RATINGS.assign(price=9.5, order_id=7, note='a, "b"\nc').to_csv(),
    "reordered.csv": to_csv(UNIX_TIME_RATINGS[["time", "rating", "item", "user"]]),
    "shop.csv": to_csv(header=["Customer", "SKU", "Stars", "Order Date"]),
    "upper-case header.csv": to_csv(header=["USER ID", "movieId", "plays", "TIMESTAMP"]),
    "recbole.inter": to_csv(
        sep="\t", header=["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    ),
    "milliseconds.csv": to_csv(UNIX_TIME_RATINGS.assign(time=UNIX_TIME_RATINGS["time"] * 1000)),
    "iso.csv": to_csv(RATINGS, date_format="%Y-%m-%dT%H:%M:%SZ"),
    "day first.csv": to_csv(RATINGS, date_format="%d.%m.%Y %H:%M"),
    "month first.csv": to_csv(RATINGS, date_format="%m/%d/%Y %I:%M %p", header=False),
    "month names.csv": to_csv(RATINGS, date_format="%d %B %Y %H:%M"),
    "rows.jsonl": UNIX_TIME_RATINGS.to_json(orient="records", lines=True),
    "rows.json": RATINGS.to_json(orient="records", date_format="iso"),
    "rows.parquet": RATINGS.to_parquet(),
    "sheet.xlsx": to_xlsx(startrow=2, startcol=1),
    "sheet, no header.xlsx": to_xlsx(header=False),
    "rows.CSV.GZ": gzip.compress(to_csv().encode()),
    "rows.zip": to_zip(export=to_csv(), README="Not data"),
}


@pytest.mark.parametrize("file_name", FILE_CONTENTS)
def test_all_formats_and_dialects_load_the_same_interactions(file_name):
    data = load_content(FILE_CONTENTS[file_name], file_name)
    pd.testing.assert_frame_equal(data.to_frame(), pr.load(UNIX_TIME_RATINGS).to_frame())


@pytest.mark.parametrize("file_name", ["rows.CSV.GZ", "rows.zip", "rows.parquet", "sheet.xlsx"])
def test_truncated_binary_file_raises_read_error(file_name):
    with pytest.raises(pr.PrefsError, match="Cannot read"):
        load_content(FILE_CONTENTS[file_name][:-30], file_name)
