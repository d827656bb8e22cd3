import csv
import gzip
import io

import numpy as np
import pytest

from distreg import InputError
from distreg.data.source import Source
from distreg.io.read import text as text_format
from distreg.io.read.table import Request, Span, join_cuts
from distreg.io.read.text import TextTable
from tests.io.files import read, records

PLAIN = "dose,arm,y\n0.5,ctl,1\n1.25,né,-2\n3,ctl,1500\n"
EXPECTED = [
    {"site": "a", "dose": 0.5, "arm": "ctl", "y": 1},
    {"site": "a", "dose": 1.25, "arm": "né", "y": -2},
    {"site": "a", "dose": 3, "arm": "ctl", "y": 1500},
]
SEMICOLONS = PLAIN.replace(",", ";")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        data = text.encode(encoding)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        SEMICOLONS,
        SEMICOLONS.replace(".", ","),
        "sep=;\n" + SEMICOLONS,
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "|"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(",ctl", ', "ctl"'),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\r\n"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace(",y\n", ",y,\n"),
        PLAIN.replace("1500", "1.5E3"),
        PLAIN.replace("é", "e\u0301"),
        PLAIN.replace(",y", ",Y"),
        PLAIN.rstrip(),
        "\ufeff" + PLAIN.replace("dose", '"dose"'),
        "Trial of 2024\n\n" + PLAIN,
        "Trial,,\nExported,today,\n,,\n" + PLAIN,
        PLAIN.replace("1\n", "1\n\n,,\n   \n") + ",,\n\n",
        PLAIN + ",,",
        '"","dose","arm","y"\n"1",0.5,"ctl",1\n"2",1.25,"né",-2\n"3",3,"ctl",1500\n',
        '"dose","arm","y"\n"1",0.5,"ctl",1\n"2",1.25,"né",-2\n"3",3,"ctl",1500\n',
        "dose\tarm\ty\nr1\t0.5\tctl\t1\nr2\t1.25\tné\t-2\nr3\t3\tctl\t1500\n",
        "dose,arm,y\n0.5,ctl,1,\n1.25,né,-2,\n3,ctl,1500,\n",
        "y,arm,dose\n1,ctl,0.5\n-2,né,1.25\n1500,ctl,3\n",
    ],
)
def test_forms_that_mean_the_same(saved, text):
    assert records(read(saved(text))) == EXPECTED


@pytest.mark.parametrize("name", ["a.CSV", "a.csv.gz", "a.tsv.gz", "b [1]/a.txt"])
def test_file_names(saved, name):
    assert records(read(saved(PLAIN, name))) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_the_option(saved, encoding):
    path = saved(PLAIN, encoding=encoding)
    with pytest.raises(InputError, match=r"a\.csv is not utf-8 text.*--encoding"):
        read(path)
    assert records(read(path, source={"encoding": encoding})) == EXPECTED


def test_aligned_columns_need_the_option(saved):
    path = saved(PLAIN.replace(",", "   "))
    assert records(read(path, source={"separator": " "})) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,z\n1,2\n", "no column 'y'. Its columns are 'x', 'z'"),
        ("x,y,x\n1,2,3\n", "more than one column named 'x'"),
        ("x,,y\n1,2,3\n", "column 2 has values but no name"),
        ("y\n1\n", "no column left"),
        ("T\nx,y\n1,2\n\nlow,3\n", r"row 5 \(site 'a'\), column 'x' holds 'low'.*row 3"),
        ('x,y\n"a\nb",2\nc,high\n', r"row 4 \(site 'a'\), column 'y' holds 'high'"),
        ("x,y\nmg,kg\n1,2\n", "row 2 .*column 'x' holds 'mg'"),
        ("x,y\n1,2\n3\n", "row 3 has 1 cell.*column 'y' is absent"),
        ("x,y\n1,5,2,5\n", "row 2 has 4 cell.*decimal commas"),
        ('y,x\n1,a\n2,"b\n3,c\n', "row 3 has a quote that is not closed"),
        ('y,x\n1,"a\n2,"b\n3,c\n', "row 2 has a quote that is not closed"),
        ('x,y\n"1,200",1\n"2,400",2\n', "row 2 .*'1,200'.*thousands.*--decimal ','"),
        ("x,y\n5%,1\n7%,2\n", "row 2 .*'5%'"),
        ("x,y\n2024-01-31,1\n", "row 2 .*'2024-01-31'.*--categorical"),
        ("x;y\n1.200;1\n", "row 2, column 'x' holds '1.200'.*decimals or thousands"),
        ("x;y\n1.200;1,5\n", "row 2 .*'1.200', which is not a number"),
        ("x;y\n1,200;1\n", "row 2 .*'1,200'.*--decimal ','"),
        ("x,y\nlow,1\nLow,2\n", "row 3 .*'Low', and an earlier row 'low'"),
        ("x,y\na,1\nb,2\nTotal,3\n", "row 4, column 'x' holds 'Total'"),
        ("1,2\nx,y\n3,4\n", "row 1 looks like data"),
    ],
)
def test_refusals_name_the_cause(saved, text, message):
    with pytest.raises(InputError, match=rf"(?s)a\.csv.*{message}"):
        read(saved(text))


def test_options_settle_what_is_ambiguous(saved):
    def first(text, **options):
        return records(read(saved(text), **options))[0]["x"]

    assert first("x;y\n1.200;1\n", source={"decimal": "."}) == 1.2
    assert first("x;y\n1,200;1\n", source={"decimal": ","}) == 1.2
    assert first("x,y\n007,1\n7,2\n", categorical=["x"]) == "007"
    assert first("x,y\nAa,1\nAA,2\n", categorical=["x"]) == "Aa"
    assert first("x,y\nNA,1\nEU,2\n") is None
    assert first("x,y\nNA,1\nEU,2\n", source={"missing": ("",)}) == "NA"
    assert first("x,y\n-999,1\n1,2\n", source={"missing": ("-999",)}) is None


def test_truth_values_are_numbers_in_an_outcome(saved):
    assert [row["y"] for row in records(read(saved("x,y\n1,TRUE\n2,false\n")))] == [1, 0]


def test_a_row_that_is_empty_only_in_the_chosen_columns_is_kept(saved):
    rows = read(saved("x,y,note\n1,2,a\n,,b\n"), chosen=["x"])
    assert records(rows)[1] == {"site": "a", "x": None, "y": None}


def test_very_wide_rows(saved):
    names = [f"column-{number:0100}" for number in range(2000)]
    rows = read(saved(",".join([*names, "y"]) + "\n" + "1," * 2000 + "2\n"))
    assert (list(rows.columns["X"]), len(rows)) == (names, 1)


@pytest.mark.parametrize("row", [0, 70])
@pytest.mark.parametrize("field", ["x" * 200_000, "1 2," * 250_000, "line\n" * 40_000], ids=len)
def test_a_very_long_unused_field(saved, field, row):
    lines = [f'{index},"{field if index == row else "a"}",{index % 7}\n' for index in range(80)]
    limit = csv.field_size_limit()
    rows = read(saved("x,geometry,y\n" + "".join(lines) + "\n"), chosen=["x"])
    assert [each["x"] for each in records(rows)] == list(range(80))
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("labels", [["0x1A", "0x2B", "0x03"], ["0X1", "0X2", "0X1"]])
def test_hexadecimal_labels_stay_labels(saved, labels):
    text = "device,count,y\n" + "".join(f"{label},{n},1\n" for n, label in enumerate(labels))
    rows = records(read(saved(text)))
    assert [(row["device"], row["count"]) for row in rows] == list(
        zip(labels, range(3), strict=True)
    )
    assert [row["count"] for row in records(read(saved(text), chosen=["count"]))] == [0, 1, 2]


def test_damaged_gzip(saved):
    path = saved(PLAIN * 500, "a.csv.gz")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"Cannot read .*a\.csv\.gz"):
        read(path)


@pytest.mark.parametrize("seed", range(12))
def test_any_parts_and_chunks_give_every_row_once_with_its_line(saved, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text_format, "BATCH_BYTES", int(rng.integers(20, 900)))
    monkeypatch.setattr(text_format, "LEAST_BATCH_ROWS", 1)
    notes = ["a", "é,ü", 'say "x"', "one\n9,two\n9,three", ""][: 2 + seed % 4]
    text = io.StringIO(newline="")
    writer = csv.writer(text, lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerows([["Title"], ["y", "note"]])
    lines = []
    for row in range(400):
        writer.writerows([[]] * (rng.random() < 0.02) + [[row, rng.choice(notes)]])
        lines.append(text.getvalue().count("\n"))
    table = TextTable(str(saved(text.getvalue())), ["y"], Source(()))
    for count in (1, 2, 7, 40):
        spans = [span for span in join_cuts([table.cut(i, count) for i in range(count)]) if span]
        assert len(spans) > count // 4 and (count == 1 or Span() not in spans)
        batches = [batch for span in spans for batch in table.batches(span, Request([0]))]
        assert [y for batch in batches for y in next(batch.columns()).to_pylist()] == list(
            range(400)
        )
        assert [line for batch in batches for line in batch.row_numbers] == lines
