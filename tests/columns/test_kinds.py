"""Each kind of column, on cells as people write them."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from scalegcl.columns.dates import CompactDates, Dates
from scalegcl.columns.items import Texts
from scalegcl.columns.labels import classes_of, is_numeric_target
from scalegcl.columns.numbers import Numbers
from scalegcl.columns.vectors import Vectors, of_spark


def seen(kind, cells):
    cells = pa.array(cells)
    if isinstance(kind, Vectors):
        kind.claims(cells)
    kind.look(cells)
    return kind


def read(kind, cells):
    assert seen(kind, cells).fits
    return kind.read(pa.array(cells))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$2,414.34", 2414.34),
        ("(2,153.56)", -2153.56),
        ("-$5", -5),
        ("$(5)", -5),
        ("−7.5", -7.5),
        ("12.5-", -12.5),
        ("9.8%", 0.098),
        ("1 234.5 €", 1234.5),
        ("USD 12", 12),
        ("7.5 kg", 7.5),
        ("TRUE", 1),
    ],
)
def test_a_number_as_people_write_it(cell, value):
    values, unreadable = read(Numbers("x"), [cell, "", "#DIV/0!", "unknown"])
    np.testing.assert_allclose(values[:, 0], [value, np.nan, np.nan, np.nan])
    assert not unreadable.any()


MOMENT = datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "cell",
    [
        "2023-11-14T22:13:20Z",
        "2023-11-14 23:13:20+01:00",
        "2023-11-14 22:13:20 UTC",
        "2023-11-14 14:13:20 PST",
        "2023-11-14 23:13:20 Europe/Berlin",
        "2023/11/14 22:13:20",
        "14.11.2023 22:13:20",
        "11.14.2023 22:13:20",
        "11/14/2023 10:13:20 PM",
        "14-Nov-23 22:13:20",
        "November 14th, 2023 at 10:13:20 pm",
        "Tue, 14 Nov 2023 17:13:20 -0500 (EST)",
        "Tue Nov 14 22:13:20 +0000 2023",
    ],
)
def test_one_moment_in_any_spelling(cell):
    assert read(Dates("x"), [cell, "n/a"]).numbers[0, 0] == MOMENT


def test_a_date_as_one_number():
    values = read(CompactDates("x"), [20231114221320, 20231114]).numbers[:, 0]
    assert values.tolist() == [MOMENT, MOMENT - MOMENT % 86_400]


@pytest.mark.parametrize("cell", ["31/02/2023", "02/13/2023", "2023-13-01", "13/01/2023 25:00", "13/01/2023 1:00 XYZ"])
def test_what_is_no_date_in_the_columns_order_is_not_made_one(cell):
    assert read(Dates("x"), ["13/01/2023", "14/01/2023", cell]).unreadable.tolist() == [False, False, True]


@pytest.mark.parametrize(("name", "ahead", "shift"), [("birth_date", 3, -100), ("renewal", 3, 0), ("joined", 33, -100)])
def test_a_year_of_two_digits_is_not_far_ahead(name, ahead, shift):
    year = datetime.now(UTC).year + ahead
    seconds = read(Dates(name), [f"13/01/{year % 100:02}"]).numbers[0, 0]
    assert datetime.fromtimestamp(seconds, UTC).year == year + shift


@pytest.mark.parametrize(
    "cell",
    [
        "[0.5 0.  2. ]",
        "tensor([0.5, 0.0, 2.0], device='cuda:0')",
        "array([0.5, 0. , 2. ], dtype=float32)",
        "[np.float32(0.5), np.float32(0.0), np.float32(2.0)]",
        "DenseVector([0.5, 0.0, 2.0])",
        "(3,[0,2],[0.5,2.0])",
    ],
)
def test_a_printed_vector(cell):
    np.testing.assert_equal(read(Vectors("x"), [cell, ""]).numbers, [[0.5, 0, 2], [np.nan] * 3])


def test_sparks_vectors_are_lists():
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [4.0]}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2, 3]}
    kind = pa.struct(
        [
            ("type", pa.int8()),
            ("size", pa.int32()),
            ("indices", pa.list_(pa.int32())),
            ("values", pa.list_(pa.float64())),
        ]
    )
    assert of_spark(pa.array([sparse, dense, None], kind)).to_pylist() == [[0, 0, 4], [1, 2, 3], None]


def test_text_without_blanks_shares_pairs_of_characters():
    texts = seen(Texts("x"), ["红色运动鞋", "新款运动服"])
    assert texts.fits and texts.width == 1


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["TRUE", "no", "Y", "FALSE", "yes"], ["no", "TRUE"]),
        (["SPAM", "NA", "HAM"], ["HAM", "SPAM"]),
        (["-2", "-1", "0"], ["-1", "-2", "0"]),
        (["jazz", "rock,jazz", "folk"], ["folk", "jazz", "rock"]),
        (["{jazz}", "{rock,folk}"], ["folk", "jazz", "rock"]),
        (["Arts, Design", "Law"], ["Arts, Design", "Law"]),
    ],
)
def test_the_classes_of_labels(labels, classes):
    assert sorted(names[0] for names in classes_of(labels, "x").spellings) == sorted(classes)


@pytest.mark.parametrize(
    ("values", "is_number"),
    [
        ([0.5, 1.5] * 50, True),
        (range(30_000, 30_300, 3), True),
        ([*range(18, 90)] * 10, True),
        ([*range(60)] * 10, False),
        ([10, 20] * 9, False),
    ],
)
def test_fractions_and_many_whole_numbers_are_a_numeric_target(values, is_number):
    assert is_numeric_target(seen(Numbers("target"), list(values)), len(set(values))) == is_number


def test_an_accent_is_one_whether_it_is_composed_or_not():
    assert seen(Texts("x"), ["K\u00f6ln a", "Ko\u0308ln b"]).width == 1
