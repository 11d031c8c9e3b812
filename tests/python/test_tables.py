"""Labels in a table, as people and spreadsheets save it."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet.data.cases import Request
from convnet.data.recognition import find_source
from convnet.data.tasks import Task

CLEAN = "file,kind,weight\n001.png,café,1250.5\n002.png,tea,-0.25\n003.png,café,3\n"
SEMICOLONS = CLEAN.replace(",", ";")


def write_files(*names):
    for name in names or ("images/001.png", "images/002.png", "images/003.png"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(Path("set", name))


def listed(content, target="", task=None, **options):
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    targets, task = target.split(",") if target else (), task and Task(task)
    return find_source(
        "set", Request(**{"held_out": 0} | options, labels=Path("labels.csv"), targets=targets, task=task)
    )


def labels_of(listing):
    if listing.task.kind == "classify":
        return [listing.class_names[label] for label in listing.train.labels]
    return np.round(listing.task.in_users_units(listing.train.labels), 3).tolist()


SAVED = {
    "clean": CLEAN,
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 1),
    "decimal commas": SEMICOLONS.replace("1250.5", "1.250,5").replace("-0.25", "-0,25"),
    "a sep line": "sep=;\n" + SEMICOLONS,
    "a title": "My labels,,\nExported,today,\n,,\n" + CLEAN,
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
    "an empty first column": "," + CLEAN.replace("\n", "\n,"),
    "an index": ",file,kind,weight\n3,001.png,café,1250.5\n1,002.png,tea,-0.25\n2,003.png,café,3\n",
    "quotes and blanks": '"File" , "Kind" , "Weight"\n' + CLEAN.partition("\n")[2].replace(",", " , "),
    "formats": CLEAN.replace("1250.5", '"$1,250.50"').replace("-0.25", "(0.25)").replace(",3", ",300%"),
    "full-width digits": CLEAN.replace("-0.25", "\uff0d\uff10\uff0e\uff12\uff15"),
    "a number in the title": "Batch,2\n\n" + CLEAN,
    "no suffixes": CLEAN.replace(".png", ""),
    "zeros dropped": CLEAN.replace(".png", "").replace("00", ""),
    "other suffixes": CLEAN.replace(".png", ".JPG"),
    "Windows paths": CLEAN.replace("\n00", "\nC:\\photos\\00"),
    "relative paths": CLEAN.replace("\n00", "\n./images/00"),
    "sorted and repeated": CLEAN.replace("001.png,café,1250.5\n", "") + CLEAN,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_labels(form):
    write_files()
    assert labels_of(listed(SAVED[form], "kind")) == ["café", "tea", "café"]
    assert labels_of(listed(SAVED[form], "weight")) == [[1250.5], [-0.25], [3]]


def table(*cells, header="file,label"):
    return header + "\n" + "".join(f"{number:03},{cell}\n" for number, cell in enumerate(cells, start=1))


@pytest.mark.parametrize(
    ("content", "task", "kind", "names", "labels"),
    [
        ("001.png a\n002.png b\n003.png a\n", None, "classify", ["a", "b"], list("aba")),
        (table("10", "2.0", "2"), None, "classify", ["2", "10"], ["10", "2", "2"]),
        (table("NA", "EU", '"a, b"'), None, "classify", ["EU", "NA", "a, b"], ["NA", "EU", "a, b"]),
        (table("a|b", "b", ""), None, "multilabel", ["a", "b"], [[1, 1], [0, 1], [0, 0]]),
        (table("\"['a b', 'c']\"", "['c']", "[]"), None, "multilabel", ["a b", "c"], [[1, 1], [0, 1], [0, 0]]),
        (table("a b", "b", "a"), "multilabel", "multilabel", ["a", "b"], [[1, 1], [0, 1], [1, 0]]),
        (
            table("a", "b", "a") + "001,b c\n",
            "multilabel",
            "multilabel",
            ["a", "b", "b c"],
            [[1, 0, 1], [0, 1, 0], [1, 0, 0]],
        ),
        (table("TRUE,x", "no,", "0,x", header="id,a,b"), None, "multilabel", ["a", "b"], [[1, 1], [0, 0], [0, 1]]),
        (table("1,0", "0,1", "0,1", header="id,a,b"), None, "classify", ["a", "b"], list("abb")),
        (table("20", "31", "45"), "regress", "regress", ["label"], [[20], [31], [45]]),
    ],
)
def test_the_task_follows_from_the_labels(content, task, kind, names, labels):
    write_files()
    listing = listed(content, task=task)
    assert (listing.task.kind, listing.class_names, labels_of(listing)) == (kind, names, labels)


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (CLEAN, "", "has the columns kind, weight; name those to learn with --target"),
        (CLEAN, "knd", "has no column 'knd'; it has file, kind, weight"),
        (CLEAN.replace("weight", "kind"), "kind", "2 columns named 'kind'"),
        (CLEAN.replace("-0.25", "-0,25"), "weight", "labels.csv:3: this row has 4 cells, and the header 3"),
        (CLEAN.replace("tea", '"tea'), "kind", "labels.csv:3: a quote is not closed"),
        (CLEAN.replace(",3", ",3 kg"), "weight", "labels.csv:4: 'weight' holds '3 kg', which is not a number"),
        (CLEAN + "001.png,tea,1\n", "kind", "labels.csv:5: images/001.png has another label on line 2"),
        ("file;x\n001;1.234\n002;5.678\n003;9\n", "", "labels.csv:2: '1.234' in 'x' may have a decimal mark"),
        (table("20", "31", "45"), "", "from 20 to 45: classes, or amounts.*--task classify or --task regress"),
        (table("a b", "b", "a"), "", "one class, or several labels"),
        (CLEAN.replace("00", "x"), "kind", "no column of labels.csv names the files in set"),
        (CLEAN.replace("tea", "€").encode("cp1252"), "kind", "labels.csv:3: this is not text in UTF-8"),
        (b"PK\x03\x04", "", "save its sheet as CSV"),
        ("", "", "no row of"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, target, message):
    write_files()
    with pytest.raises(convnet.DataError, match=message):
        listed(content, target)


def test_rows_without_files_or_labels_and_files_without_rows_are_reported():
    write_files(*(f"{number:03}.png" for number in (1, 2, 3, 9)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        listing = listed(table("a", "#N/A", "b", "skip"))
    assert (listing.class_names, listing.train.names) == (["a", "b"], ["001.png", "003.png"])
    assert [str(warning.message) for warning in caught] == [
        "labels.csv has 1 row with no file: '004' (line 5)",
        "set has 1 file with no row: 009.png",
        "labels.csv has 1 row with no label: line 3",
    ]


@pytest.mark.parametrize("odd", ["TEA", "tea.", "\uff54\uff45\uff41"])
def test_a_class_that_is_spelt_in_two_ways_is_named(odd):
    write_files()
    with pytest.warns(UserWarning, match="two classes, though they look like one"):
        listed(table("tea", odd, "tea"))


def test_names_in_several_folders():
    write_files("cat/1.png", "dog/1.png")
    assert labels_of(listed("path,label\ndog\\1.png,b\n/data/set/cat/1.png,a\n")) == ["a", "b"]
    with pytest.raises(convnet.DataError, match=r"'1' may be cat/1.png, dog/1.png"):
        listed("id,label\n1,a\n")


@pytest.mark.parametrize("by", ["column", "folder"])
def test_a_tables_own_split_is_kept(by):
    parts = ["train", "val", "train", "test"]
    write_files(*(f"{part if by == 'folder' else 'all'}/{number:03}.png" for number, part in enumerate(parts, start=1)))
    rows = [f"{label},{part if by == 'column' else ''}" for label, part in zip("abba", parts, strict=True)]
    listing = listed(table(*rows, header="id,y,split"), held_out=0.5)
    assert (len(listing.train), listing.validation[0].name, listing.is_held_out) == (2, "002.png", False)


def test_a_table_and_class_folders_agree_on_labels_and_split():
    names = [(f"{kind}/{kind}{number}.png", kind) for kind in ("a", "b") for number in range(20)]
    write_files(*(name for name, _ in names))
    by_table = listed(
        "file,label\n" + "".join(f"{Path(name).stem},{kind}\n" for name, kind in names[::-1]), held_out=0.3
    )
    by_folder = find_source("set", Request(held_out=0.3))
    for part in ("train", "validation"):
        assert getattr(by_table, part).fingerprint() == getattr(by_folder, part).fingerprint()


def test_the_clothing_table(reference_data):
    folder = reference_data / "data/clothing"
    with pytest.warns(UserWarning, match="5 rows with no file|50 files with no row") as caught:
        listing = find_source(folder, Request(held_out=0, labels=Path("images.csv"), targets=["label"]))
    assert (len(caught), np.bincount(listing.train.labels).tolist()) == (2, [100] * 8)


def test_a_nets_targets_are_matched_by_name():
    write_files()
    content = table("1.5,10,7", "2.5,20,8", "3.5,30,9", header="id,Area,price,age")
    wanted, net = [[10, 1.5], [20, 2.5], [30, 3.5]], {"task": "regress", "classes": ["price", "area"]}
    assert labels_of(listed(content, "Area,price", **net)) == wanted
    with pytest.warns(UserWarning, match="target 'area' is taken from the column 'size'"):
        assert labels_of(listed(content.replace("Area", "size"), "size,price", **net)) == wanted
    with pytest.raises(convnet.DataError, match="from the column 'age'; to learn another target, start a new run"):
        listed(content, "price,age", **net)


@pytest.mark.parametrize(("by", "odd"), [("column", ""), ("column", "unused"), ("folder", "extra")])
def test_a_row_in_no_part_does_not_undo_the_split(by, odd):
    parts = ["train", "test", "train", odd]
    write_files(*(f"{part if by == 'folder' else 'all'}/{number:03}.png" for number, part in enumerate(parts, start=1)))
    rows = [f"{label},{part if by == 'column' else ''}" for label, part in zip("abba", parts, strict=True)]
    with pytest.warns(UserWarning, match=r"1 image in no part, such as train or test: \w+/004.png"):
        listing = listed(table(*rows, header="id,y,split"), held_out=0.5)
    assert [[file.stem for file in part] for part in (listing.train, listing.validation)] == [["001", "003"], ["002"]]


@pytest.mark.parametrize(("title", "cells"), [("is_valid", ["False", "True", "False"]), ("Split", ["", "val", ""])])
def test_a_split_that_is_not_understood_is_named(title, cells):
    write_files()
    with pytest.warns(UserWarning, match=f"'{title}' is not taken for the split"):
        listed(table(*(f"a,{cell}" for cell in cells), header=f"id,label,{title}"), held_out=0.01)


@pytest.mark.parametrize(
    "cells",
    [
        ("['1' '2']", "['2']", "[]"),
        ("[1 2]", "[2]", "[]"),
        ("\"('1', '2')\"", "\"('2',)\"", "()"),
        ("\"{'2', '1'}\"", "{'2'}", "set()"),
        ("\"[np.str_('1'), np.str_('2')]\"", "[np.str_('2')]", "[]"),
    ],
)
def test_lists_as_pandas_saves_them(cells):
    write_files()
    listing = listed(table(*cells))
    assert (listing.class_names, labels_of(listing)) == (["1", "2"], [[1, 1], [0, 1], [0, 0]])


def test_cells_that_only_look_like_lists_or_amounts():
    write_files()
    assert listed(table("\"['a, b', 'c']\"", "['c']", "[]")).class_names == ["a, b", "c"]
    assert listed(table("(none)", "a", "a")).class_names == ["(none)", "a"]
    for vectors in (("[1 0 1]", "[0 1 0]", "[0 1 1]"), ("[1 0]", "[0 1]", "[0 1]"), ("[1.5 2]", "[3 4]", "[5 6]")):
        with pytest.raises(convnet.DataError, match="holds rows of numbers"):
            listed(table(*vectors))
    numbered = table('"1,2"', '"2,3"', "1")
    with pytest.raises(convnet.DataError, match="'1,2': an amount, or several labels"):
        listed(numbered)
    assert labels_of(listed(numbered, task="multilabel")) == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]
    assert labels_of(listed(table('"71,5"', '"80,25"', "64"))) == [[71.5], [80.25], [64]]
