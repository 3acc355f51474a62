"""Label columns, names and image paths in delimited text and JSON Lines."""

import os
import unicodedata
from pathlib import Path

import pytest
from support import posix_only

from orderless import DataError, Dataset, SettingError, read_dataset, read_groups

NFC = unicodedata.normalize("NFC", "forêt")
NFD = unicodedata.normalize("NFD", "forêt")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def read_text_table(text, name="t.csv", **options):
    Path(name).write_text(text, encoding="utf-8")
    paths, labels = read_dataset(name, **options)
    return [(Path(path).as_posix(), label) for path, label in zip(paths, labels, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n007,0\n1,1\n",
        "Labels,2024\n\nid,label\n7,0\n1,1\n",
        "id,label\n7.0,0\n1.0,1\n",
        ",image_id,species\n0,007,0\n1,1,1\n",
        "sample_id,age,label\n007,1,0\n1,1,1\n",
        "image_id,label,mask\n007,0,m.png\n1,1,n.png\n",
        "Bild;Art\n007;0\nb/1;1\n",
        "image,0,1\n007,1,0\n1,0,1\n",
        "file,label\n007.JPG,0\nb\\1.ome.tif,1\n",
    ],
)
def test_ids_and_file_names_are_found_in_subdirectories(text):
    create_files("images/007.JPG", "images/b/1.ome.tif")
    assert read_text_table(text) == [("images/007.JPG", "0"), ("images/b/1.ome.tif", "1")]


def test_ambiguous_id_is_rejected_until_image_directory_is_given():
    create_files("images/a.jpg", "images/small/a.jpg", "masks/a.png")
    with pytest.raises(DataError, match=r"line 2: 'a' matches 3 images.*--image-directory"):
        read_text_table("id,label\na,x\n")
    assert read_text_table("id,label\na,x\n", image_directory="images") == [("images/a.jpg", "x")]
    create_files("images/a.png")
    with pytest.raises(DataError, match="'a' matches 2 images"):
        read_dataset("t.csv", image_directory="images")


def test_missing_images_are_kept_for_the_bad_image_report():
    create_files("a.jpg", "masks/b.jpg")
    assert read_text_table("path,label\na.jpg,x\nb.jpg,y\n") == [("a.jpg", "x"), ("b.jpg", "y")]
    assert read_text_table("id,label\nc,x\na,y\n") == [("c", "x"), ("a.jpg", "y")]
    with pytest.raises(DataError, match=r"matches 'c' \(line 2\).*--image-directory"):
        read_text_table("id,label\nc,x\n")


def test_ids_need_one_directory_walk_and_paths_need_none(monkeypatch):
    create_files(*(f"images/{index}.png" for index in range(20)))
    listed_directories = []
    scandir = os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: listed_directories.append(path) or scandir(path)
    )
    read_text_table("Bild,Art\nimages/0.png,x\n")
    assert listed_directories == []
    read_text_table("id,label\n" + "".join(f"{index},x\n" for index in range(20)))
    assert len(listed_directories) == 2


@pytest.mark.parametrize(
    ("text", "label_column"),
    [
        ("file,cat,dog\na.png,1,0\nb.png,0,1\n", None),
        ("file,cat,dog\na.png,1,\nb.png,,1\n", None),
        ("file,cat,dog,other,slide\na.png,1.0,0.0,0.0,s\nb.png,0.0,1.0,0.0,t\n", None),
        ("file,cat,dog\na.png,True,False\nb.png,False,True\n", None),
        ("file,cat,dog,site\na.png,1,0,u\nb.png,0,1,v\nb.png,0,1,v\n", "one-hot"),
        ("file,species,site\na.png,cat,u\nb.png,dog,u\n", "Species"),
        ("Survey,2024\nfile,label,species\na.png,u,cat\nb.png,u,dog\n", "species"),
        ("file,species\na.png,cat\nfile,species\nb.png,dog\n", None),
    ],
)
def test_label_columns_are_decoded(text, label_column):
    assert read_text_table(text, label_column=label_column) == [("a.png", "cat"), ("b.png", "dog")]


def test_one_hot_class_can_be_named_target():
    text = "file,target,clutter,shadow\na.png,1,0,0\nb.png,0,1,0\nc.png,0,0,1\n"
    assert [label for _, label in read_text_table(text)] == ["target", "clutter", "shadow"]
    assert read_dataset("t.csv", label_column="target")[1] == ["1", "0", "0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "file,species,site\na.png,,u\nb.png,x,v\n",
            "line 2 .*'species'.*'file', 'species', 'site'",
        ),
        ("file,species,site\na.png,,u\n", "line 2 has no value in 'species'"),
        ("a.png,,u\nb.png,x,v\n", "line 1 has no value in 'column 2'"),
        ("file,species\na.png,\nb.png,x\n", "line 2 has no label"),
        ("file,species\n,y\nb.png,x\n", "line 2 has no path"),
        ("file,cat,dog\na.png,1,0\nb.png,1,1\nc.png,0,1\n", "line 3 .*'cat' and 'dog'"),
        ("file,cat,dog\na.png,1,0\nb.png,0,0\nc.png,0,1\n", "line 3 .*in none"),
        ("file,species,m,f\na.png,x,1,0\nb.png,x,0,1\nc.png,y,0,1\n", "NAME or one-hot"),
        ("path,label\nx/../a.jpg,u\na.jpg,v\n", "line 3 labels a.jpg 'v', but line 2"),
        ('path,label,notes\na.png,x,"1\n2"\n\nb.png,,"1\n2"\n', "line 5 has no label"),
        ("Bild,Art\n,y\nb.png,x\n", "line 2 has no path"),
        ("file,u,v\na.png,1,0\nb.png,0,1\nc.png,?,1\nd.png,1,0\n", "line 4 has '.' in 'u'"),
        ("p,q\n1,2\n", "the columns are 'p', 'q'"),
    ],
)
def test_error_names_the_line_and_the_columns(text, cause):
    with pytest.raises(DataError, match=rf"t\.csv: .*{cause}"):
        read_text_table(text)


@posix_only
def test_parent_of_a_linked_directory_is_not_the_parent_of_the_link():
    create_files("a.jpg", "other/a.jpg", "other/x/b.jpg")
    Path("x").symlink_to("other/x")
    assert read_text_table("x/../a.jpg,u\na.jpg,v\n") == [("x/../a.jpg", "u"), ("a.jpg", "v")]


@pytest.mark.parametrize(
    ("name", "expected_path"), [("scan", "scan"), ("photo1", "photo1.png"), ("img1", "img1")]
)
def test_headerless_first_row_without_suffix_is_kept(name, expected_path):
    create_files("scan", "photo1.png")
    expected = [(expected_path, "bird"), ("img2.jpg", "cat")]
    assert read_text_table(f"{name},bird\nimg2.jpg,cat\n") == expected


def test_unicode_forms_and_spaces_are_one_class_and_case_is_reported(caplog):
    labels = [NFC, NFD, "a b", "a\u00a0b", "a  b\u200b", "x²", "x2", "Oak", "oak"]
    text = "path,label\n" + "".join(f"{i}.png,{label}\n" for i, label in enumerate(labels))
    actual = [label for _, label in read_text_table(text)]
    assert actual == [NFC, NFC, "a b", "a b", "a b", "x²", "x2", "Oak", "oak"]
    (message,) = caplog.messages
    assert message.endswith("separate classes: 'Oak' and 'oak'")


def test_class_directory_names_are_normalised(caplog):
    create_files(f"data/{NFD}/1.png", "data/A b/1.png", "data/a\u00a0b/1.png")
    assert read_dataset("data")[1] == ["A b", "a b", NFC]
    assert "'A b' and 'a b'" in caplog.text


@pytest.mark.parametrize("name", [f"{NFC}/{NFC}.png", f"{NFD}/{NFD}.png", NFC])
@pytest.mark.parametrize("actual_name", [f"{NFD}/{NFD}.png", f"{NFC}/{NFD}.png"])
def test_file_name_is_found_in_any_unicode_form(name, actual_name):
    create_files(actual_name, "b.png")
    (path, _), _ = read_text_table(f"path,label\n{name},x\nb.png,y\n")
    assert Path(path).samefile(actual_name)


def test_json_lines_are_read_by_key():
    text = (
        '{"file_name": "a.png", "label": 0, "video_id": 7, "boxes": [[1, 2]]}\n\n'
        '{"video_id": "7", "label": "a\\nb", "file_name": "b.png"}\n'
    )
    assert read_text_table(text, "metadata.jsonl") == [("a.png", "0"), ("b.png", "a b")]
    assert read_groups("metadata.jsonl", group_column="video_id") == ["7", "7"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"file_name": "b.png"', "is not valid JSON"),
        ("[1]", "is not a JSON object"),
        ('{"file_name": "b.png", "label": null}', "has no label"),
        ('{"file_name": "b.png", "label": ["x", "y"]}', "has no label.*a string or a number"),
    ],
)
def test_invalid_json_line_is_named(line, cause):
    with pytest.raises(DataError, match=rf"metadata\.jsonl: line 3 {cause}"):
        read_text_table(f'{{"file_name": "a.png", "label": "x"}}\n\n{line}', "metadata.jsonl")


@pytest.mark.parametrize("option", ["label_column", "group_column"])
def test_unknown_column_error_lists_the_columns(option):
    with pytest.raises(SettingError, match=r"'z' does not exist; the columns are 'path', 'label'"):
        read_text_table("path,label\na.png,x\n", **{option: "z"})


@pytest.mark.parametrize("read_source", [read_dataset, read_groups, Dataset.from_source])
@pytest.mark.parametrize("option", ["label_column", "group_column", "image_directory"])
@pytest.mark.parametrize("source", [".", "a-images-idx3-ubyte"])
def test_table_option_is_rejected_for_other_sources(read_source, option, source):
    create_files("a-images-idx3-ubyte")
    with pytest.raises(SettingError, match=rf"{option} .* only to a label table"):
        read_source(source, **{option: "."})


def test_missing_image_directory_is_rejected():
    with pytest.raises(SettingError, match="absent: the image directory is missing"):
        read_text_table("path,label\na.png,x\n", image_directory="absent")


def test_oversized_table_is_rejected(monkeypatch):
    monkeypatch.setattr("orderless.io.datasets.tables.reader.MAX_TABLE_BYTES", 10)
    with pytest.raises(DataError, match="the limit is 10 bytes"):
        read_text_table("path,label\na.png,x\n")
