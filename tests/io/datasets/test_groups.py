"""The choice of group columns. Each table has 8 rows, and each character is one cell."""

import pytest

from orderless import Dataset, read_dataset


@pytest.fixture
def write_table(tmp_path):
    def write_columns(columns, name="t.csv", labels="xyxyxyxy"):
        paths = [f"{name}{index}.png" for index in range(len(labels))]
        rows = [("path", "label", *columns), *zip(paths, labels, *columns.values(), strict=True)]
        (tmp_path / name).write_text("\n".join(map(",".join, rows)))
        return tmp_path / name

    return write_columns


@pytest.mark.parametrize(
    "header",
    ["slide", "Subject", "sample_id", "Case No.", "mouse", "plant_id", "well", "wafer", "videoID"],
)
def test_sampling_unit_is_a_group(header, write_table):
    dataset = Dataset.from_source(write_table({header: "aabbccdd"}))
    assert (dataset.group_column, dataset.groups) == (header, list("aabbccdd"))


@pytest.mark.parametrize(
    ("columns", "expected_column", "expected_groups", "expected_unused"),
    [
        ({"slide": "aabbccdd", "patient": "ppppqqqq"}, "patient", "ppppqqqq", ("slide",)),
        ({"specimen": "aabbccdd", "donor": "ppppqqqq"}, "donor", "ppppqqqq", ("specimen",)),
        ({"group": "aabbccdd", "patient": "ppppqqqq"}, "patient", "ppppqqqq", ("group",)),
        ({"patient": "aabbccdd", "slide": "stuuuuvv"}, "patient + slide", "aabbbbdd", ()),
        ({"patient": "aabbccdd", "slide": "sttuuvww"}, "patient + slide", "aaaaaadd", ()),
        ({"patient": "aabbccdd", "slide": "12211221"}, "patient", "aabbccdd", ("slide",)),
        ({"sample_id": "abcdefgh"}, None, None, ()),
        ({"sample_id": "abcdefgh", "slide": "aabbccdd"}, "slide", "aabbccdd", ()),
        ({"subject": "12121212"}, None, None, ("subject",)),
        ({"slide": "aaaaaaaa"}, None, None, ()),
        ({"site": "aabcdefg", "plant": "aaaabbbb"}, None, None, ("site", "plant")),
        ({"Ort": "aabbccdd", "code": "12121212", "note": "aabcdefg"}, None, None, ("Ort",)),
        ({"weight": ["0.5"] * 4 + ["1.25"] * 4}, None, None, ()),
    ],
)
def test_group_columns_are_selected(
    columns, expected_column, expected_groups, expected_unused, write_table
):
    dataset = Dataset.from_source(write_table(columns))
    assert dataset.group_column == expected_column
    assert dataset.groups == (expected_groups and list(expected_groups))
    assert dataset.unused_group_columns == expected_unused


def test_column_that_cannot_be_merged_is_logged(write_table, caplog):
    Dataset.from_source(write_table({"plate": "aaaabbbb", "well": "11221122"}))
    assert "grouped by 'plate' but not by 'well'" in caplog.text


def test_rows_without_a_sampling_unit_are_separate_groups(write_table, caplog):
    groups = Dataset.from_source(write_table({"slide": "aabb  cc"})).groups
    assert [groups.index(name) for name in groups] == [0, 0, 2, 2, 4, 5, 6, 6]
    assert "2 row(s), such as line 6" in caplog.text


def test_group_column_overrides_the_default(write_table):
    path = write_table({"slide": "aabbccdd", "site": "uuuuvvvv"})
    assert Dataset.from_source(path, group_column="site").groups == list("uuuuvvvv")
    ungrouped = Dataset.from_source(path, group_column="none")
    assert (ungrouped.groups, ungrouped.unused_group_columns) == (None, ("slide", "site"))
    path = write_table({"none": "aabbccdd"})
    assert Dataset.from_source(path, group_column="none").groups == list("aabbccdd")


def test_read_dataset_logs_lost_groups(write_table, caplog):
    read_dataset(write_table({"patient": "abcdefgh"}))
    read_dataset(write_table({"slide": "aabbccdd"}), group_column="none")
    assert caplog.messages == []
    read_dataset(write_table({"slide": "aabbccdd"}))
    assert "does not return the groups in 'slide'" in caplog.text


def test_concatenate_groups_a_test_table_by_the_training_column(write_table):
    train_set = Dataset.from_source(write_table({"subject": "aabbccdd"}))
    test_set = Dataset.from_source(write_table({"subject": "de"}, "test.csv", labels="xy"))
    assert test_set.groups is None
    assert train_set.concatenate(test_set).groups == list("aabbccddde")


def test_concatenate_ignores_row_numbers(write_table):
    dataset = Dataset.from_source(write_table({"sample_id": "12345678"}))
    assert dataset.concatenate(dataset).groups is None


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, "not grouped by any column, so related images can be on both sides of a split."),
        (
            {"slide": "aabbccdd", "Field site": "uuuuvvvv"},
            "grouped by 'slide', keeping each of its 4 groups on one side of every split. "
            "To group by 'Field site' instead, give --group-column 'Field site'.",
        ),
    ],
)
def test_describe_grouping(columns, expected, write_table):
    path = write_table(columns)
    assert Dataset.from_source(path).describe_grouping() == f"{path}: {expected}"
