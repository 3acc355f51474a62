from pathlib import Path

import pytest

import orderless


@pytest.fixture
def label_table(photos):
    table_path = photos / "labels.csv"
    rows = ["across/0.png,a,u", "down/0.png,b,v", "across/1.png,a,w", "slanted/0.png,c,u"]
    table_path.write_text("\n".join(["path,label,group", *rows]))
    return table_path


def test_from_source_reads_groups_only_from_table(label_table, photos):
    dataset = orderless.Dataset.from_source(label_table)
    assert Path(dataset.images[1]) == photos / "down" / "0.png"
    assert (dataset.labels, dataset.groups) == (list("abac"), list("uvwu"))
    assert orderless.Dataset.from_source(photos).groups is None


def test_drop_bad_images_keeps_rows_aligned_and_logs_dropped_rows(label_table, photos, caplog):
    for name in "across/0.png", "down/0.png":
        (photos / name).write_text("no image")
    dataset = orderless.Dataset.from_source(label_table)
    filtered = dataset.drop_bad_images()
    assert filtered.images == dataset.images[2:]
    assert (filtered.labels, filtered.groups) == (["a", "c"], ["w", "u"])
    assert [message.split(": ")[0] for message in caplog.messages] == [
        f"skipped {dataset.images[0]}",
        f"skipped {dataset.images[1]}",
        "skipped the whole class 'b'",
    ]


def test_drop_bad_images_rejects_dataset_without_usable_images(tmp_path):
    with pytest.raises(orderless.DataError, match="none of the images"):
        orderless.Dataset([tmp_path / "missing.png"], ["a"]).drop_bad_images()


def test_concatenate_merges_groups_by_name():
    train_set = orderless.Dataset(["0.png", "1.png"], ["a", "b"], groups=["u", "v"])
    test_set = orderless.Dataset(["2.png"], ["a"], groups=["v"])
    combined = train_set.concatenate(test_set)
    assert combined.images == ["0.png", "1.png", "2.png"]
    assert (combined.labels, combined.groups) == (list("aba"), list("uvv"))


def test_concatenate_gives_each_ungrouped_image_a_unique_group():
    grouped = orderless.Dataset(["0.png", "1.png"], ["a", "b"], groups=["u", "u"])
    ungrouped = orderless.Dataset(["2.png", "3.png"], ["a", "b"])
    assert ungrouped.concatenate(ungrouped).groups is None
    groups = ungrouped.concatenate(grouped).concatenate(ungrouped).groups
    assert [groups.index(name) for name in groups] == [0, 1, 2, 2, 4, 5]


@pytest.mark.parametrize(
    ("labels", "groups", "field_name"), [(["a"], None, "labels"), (["a", "b"], ["u"], "groups")]
)
def test_dataset_rejects_length_mismatch(labels, groups, field_name):
    with pytest.raises(orderless.DataError, match=f"{field_name} must .* 2 images; got 1"):
        orderless.Dataset(["0.png", "1.png"], labels, groups)


def test_source_and_columns_are_kept_by_drop_bad_images_and_concatenate(photos):
    table_path = photos / "labels.csv"
    rows = ["across/0.png,a,u,s", "across/1.png,a,v,s", "down/0.png,b,u,t", "missing.png,b,w,t"]
    table_path.write_text("\n".join(["path,label,slide,site", *rows]))
    dataset = orderless.Dataset.from_source(table_path).drop_bad_images()
    assert "its 2 groups" in dataset.describe_grouping()
    for other, group_count in (dataset, 2), (orderless.Dataset(["0.png"], ["a"]), 3):
        combined = dataset.concatenate(other)
        assert (combined.source, combined.group_column) == (table_path, "slide")
        assert combined.unused_group_columns == ("site",)
        assert len(set(combined.groups)) == group_count


def test_concatenate_logs_classes_that_differ_only_in_case(caplog):
    orderless.Dataset(["0.png"], ["Oak"]).concatenate(orderless.Dataset(["1.png"], ["oak"]))
    assert "'Oak' and 'oak'" in caplog.text
