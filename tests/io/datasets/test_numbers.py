import pytest

import orderless
from orderless.io.datasets.numbers import is_measurement_column, parse_numbers


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "2.25", "3"], True),
        ([f"{value}.5" for value in range(10)] * 5, True),
        ([*map(str, range(12)), "NA"], True),
        (["0.5", "1.0", "1.5"] * 5, False),
        ([*map(str, range(10))] * 3, False),
        (["1", "2", "3"], False),
        ([f"{value}.5 µm" for value in range(12)], True),
        (["10x", "20x", "40x"] * 5, False),
        ([f"{value}.png" for value in range(20)], False),
        ([f"{value}{'ab'[value % 2]}" for value in range(20)], False),
        ([f"a{value}" for value in range(20)], False),
    ],
)
def test_measurements_are_distinguished_from_classes(cells, expected):
    assert is_measurement_column(cells) is expected


def test_decimal_commas_and_exponents_are_parsed():
    assert parse_numbers(["1,5", "−2", "1,250", "3e-2"], "abcd") == [1.5, -2, 1.25, 0.03]


@pytest.mark.parametrize("unit", [" µm", "%", " °C", "°", "mm²", " mg/l"])
def test_common_unit_is_removed(unit):
    assert parse_numbers([f"1,5{unit}", f"2e1{unit}"], "ab") == [1.5, 20]


def test_different_unit_is_refused():
    with pytest.raises(orderless.DataError, match="f has the label '2 mm'"):
        parse_numbers([*["1 m"] * 5, "2 mm"], "abcdef")


@pytest.mark.parametrize("cell", ["nan", "inf", "1_0", "1e99", "3 µm"])
def test_invalid_number_is_reported_with_its_image(cell):
    with pytest.raises(orderless.DataError, match=rf"b\.png has the label '{cell}'"):
        parse_numbers(["1", cell], ["a.png", "b.png"])


@pytest.mark.parametrize("cells", [["950", "1,200"], ["1.5", "2,5"]])
def test_ambiguous_comma_is_refused(cells):
    with pytest.raises(orderless.DataError, match="thousands separator"):
        parse_numbers(cells, "ab")


@pytest.mark.parametrize(
    ("suffix", "options"), [("", {"regression": True}), (".5", {"label_column": "size"})]
)
def test_slide_with_one_measurement_is_a_group(suffix, options, tmp_path):
    rows = [f"{index}.png,{index // 3},{index // 3}{suffix}" for index in range(36)]
    table = tmp_path / "sizes.csv"
    table.write_text("\n".join(["path,slide,size", *rows]))
    dataset = orderless.Dataset.from_source(table, **options)
    assert dataset.group_column == "slide"
    assert dataset.parse_targets()[3] == float(f"1{suffix}")
