"""Reads and writes tables through the program in tests/table/probe, against Python's csv and json."""

import csv
import gzip
import io
import json
import random
import re
import select
import subprocess
import zipfile
from dataclasses import dataclass

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from text_probe import InputError, examples

HEADER = ["id", "text", "team"]
ROWS = [
    ["1", "I was charged twice, sorry; help", "billing"],
    ["2", 'My café said "no" – it’s €5', "other"],
    ["3", "Two\n\nparagraphs", "shipping"],
]
CELLS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def saved(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CLEAN = saved()


@dataclass
class Table:
    columns: list
    delimiter: str | None
    rows: list

    @property
    def cells(self):
        assert self.errors == []
        return [row["cells"] for row in self.rows]

    @property
    def texts(self):
        return [row["cells"].get("text") for row in self.rows]

    @property
    def errors(self):
        return [row["error"] for row in self.rows if row["error"]]


@pytest.fixture(scope="module")
def read(build, tmp_path_factory):
    """Reads `content` from a file of that name, or from a pipe if the name is "-"."""
    folder = tmp_path_factory.mktemp("tables")

    def run(content, *flags, name="t.csv"):
        data = content.encode() if isinstance(content, str) else content
        if name != "-":
            (folder / name).write_bytes(data)
        done = subprocess.run(
            [build / "table_probe", name, *flags], input=data, cwd=folder, capture_output=True, check=False
        )
        if done.returncode == 2:
            raise InputError(done.stderr.decode())
        assert done.returncode == 0, done.stderr
        about, *rows = map(json.loads, done.stdout.splitlines())
        assert [row["number"] for row in rows] == list(range(1, len(rows) + 1))
        return Table(**about, rows=rows)

    return run


def refused(words):
    return pytest.raises(InputError, match=re.escape(words))


FORMS = {
    "clean": CLEAN,
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "pipes": saved(delimiter="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\r\n" + saved(delimiter=";"),
    "sep line of another mark": "sep=^\n" + saved(delimiter="^"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "ctrl-z": CLEAN + "\x1a",
    "ctrl-z after a cell": CLEAN[:-1] + "\x1a",
    "windows-1252": CLEAN.encode("cp1252"),
    **{
        f"{code} marked": ("\ufeff" + CLEAN).encode(code)
        for code in ["utf-8", "utf-16le", "utf-16be", "utf-32le"]
    },
    **{f"{code} unmarked": CLEAN.encode(code) for code in ["utf-16le", "utf-16be"]},
    "empty rows": "\n\n" + saved([HEADER, [], ROWS[0], ["", "", ""], [" "], *ROWS[1:], [""] * 5]),
    "empty columns": saved([*row, "", ""] for row in [HEADER, *ROWS]),
    "empty column in the rows": saved([HEADER, *([*row, ""] for row in ROWS)]),
    "empty column in the header": saved([[*HEADER, ""], *ROWS]),
    "spaces after commas": "".join(
        ", ".join(saved([[cell]])[:-1] for cell in row) + "\n" for row in [HEADER, *ROWS]
    ),
    "spaces around names": saved([["id ", " text\u00a0", "team "], *ROWS]),
    "title": "Tickets of March\n" + CLEAN,
    "title with commas": "Tickets, March, all teams\n" + CLEAN,
    "title with commas over semicolons": "Tickets, March\n\n" + saved(delimiter=";"),
    "title that is the name": "Text\n\n" + CLEAN,
    "title with a quote": '"Best of March\n' + CLEAN,
    "padded title": "Tickets,,\n,,\n" + CLEAN,
    "details": "Source,Helpdesk,\nColumn,text\nRows:,3,\n" + CLEAN,
    "comments": "# Exported on Monday\n# id,text,team\n" + CLEAN,
    "group names": "Ticket,,Routing\n" + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "joined": "\ufeff" + saved([HEADER, ROWS[0]]) + "\ufeff" + saved([HEADER, *ROWS[1:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_rows(read, form):
    for name in ["t.csv", "t.TSV", "t.txt", "t.jsonl", "-"]:
        for flags in [[], ["--column", "text"], ["--column", "TEAM", "--column", "Text"]]:
            table = read(FORMS[form], *flags, name=name)
            assert (table.columns, table.cells) == (HEADER, CELLS), (name, flags)


def test_rows_know_their_lines(read):
    table = read(
        "Title\r\n\r\n" + saved([HEADER, ROWS[2], [], ROWS[0]], delimiter=";", lineterminator="\r\n")
    )
    assert ([row["line"] for row in table.rows], table.delimiter) == ([4, 8], ";")


@pytest.mark.parametrize("title", ["", "# Export\n", "Tickets of March\n\n"])
@pytest.mark.parametrize("name", ["text", "message"])
@pytest.mark.parametrize("mark", ",;\t")
def test_delimiters_in_a_single_column_are_text(read, title, name, mark):
    texts = [f"Hello{mark} you", f"Text{mark} please", f"1{mark}000 is too much", f'"Soon"{mark} they said']
    content = title + "\n".join([name, *texts, '"Two\nlines"'])
    for flags in [[], ["--column", name]]:
        assert read(content, *flags).cells == [{name: text} for text in [*texts, "Two\nlines"]]


@pytest.mark.parametrize("first", ["Support tickets", "All the tickets of March 2026"])
def test_a_lone_column_that_may_have_a_title_needs_its_name(read, first):
    texts = ["I was charged twice.", "Hello, where is it?", "Thanks"]
    content = "\n".join([first, "message", *texts])
    with pytest.raises(InputError, match=r"line 1: this or line 2 may be the header.*--column"):
        read(content)
    assert read(content, "--column", "message").cells == [{"message": text} for text in texts]
    assert read(content, "--column", first).cells == [{first: text} for text in ["message", *texts]]


def test_a_row_that_says_text_is_no_header(read):
    assert read("body\nhello\nText\nbye\n").cells == [{"body": text} for text in ["hello", "Text", "bye"]]


def test_a_header_without_the_usual_names_is_found_by_its_shape(read):
    assert read("Tickets;;\n\nnr;betrag;nachricht\n1;1,5;Hallo, du\n2;2,5;Ja, gut\n").cells == [
        {"nr": "1", "betrag": "1,5", "nachricht": "Hallo, du"},
        {"nr": "2", "betrag": "2,5", "nachricht": "Ja, gut"},
    ]


@pytest.mark.parametrize(
    ("spelt", "asked"),
    [("Größe", "GRÖSSE"), ("Cafe\u0301", "café"), ("My\u00a0Text", " my text"), ("ТЕКСТ", "текст")],
)
def test_names_match_as_people_mean_them(read, spelt, asked):
    table = read(f"id,{spelt}\n1,a\n", "--column", asked)
    assert (table.columns, table.rows[0]["wanted"]) == (["id", spelt], ["a"])


def test_names_are_made_different(read):
    table = read(",text,note,note,note_2,Text,\n1,a,b,c,d,e,f\n", "--column", "Text", "--column", "column_1")
    assert table.columns == ["column_1", "text", "note", "note_2_", "note_2", "Text", "column_7"]
    assert table.rows[0]["wanted"] == ["e", "1"]


@pytest.mark.parametrize(
    ("content", "column", "words"),
    [
        (CLEAN, "body", 't.csv: line 1: there is no column "body"; the columns are "id", "text", "team"'),
        ("Title\n\n" + CLEAN, "body", 'line 3: there is no column "body"; the columns are "id", "text"'),
        (saved(ROWS), "text", "seems to have no header"),
        ("I was charged twice.\nHello\n", None, "seems to have no header"),
        ("id,body,kind\n1,a,mail\n2,b,text\n3,c,mail\n", "text", '"kind". If the header is line 3'),
        ("body,kind\na,text\nc,mail\n", "text", "If the header is line 2"),
        ("body\nhello\ntext\nbye\n", "text", "If the header is line 3"),
        ("1,a\n2,b\n3,c\nid,text\n4,d\n", "text", "If the header is line 4"),
        ("id^text\n1^a\n", "text", "--delimiter"),
        ("text,text\na,b\n", "text", '2 columns are named "text"'),
        ("text,text\na,b\n", None, '2 columns are named "text"'),
        ("Text,TEXT\na,b\n", "text", '2 columns are named "text"'),
        ("id,text\n1,a\ntext,id\nb,2\n", "text", "line 3: the header comes again"),
        ("", None, "t.csv: is empty"),
        ("\ufeff\r\n \r\n", "text", "t.csv: is empty"),
        ('[{"text": "a"}, {"text": "b"}]', "text", "jq -c '.[]'"),
        (json.dumps(CELLS, indent=2), None, "JSON array"),
        ('[\n{"text": "a"},\n{"text": "b"}\n]', None, "JSON array"),
        (json.dumps({"rows": CELLS}, indent=2), None, "spread over several lines"),
    ],
)
def test_what_cannot_be_read_is_explained(read, content, column, words):
    with refused(words):
        read(content, *(["--column", column] if column else []))


def test_options_are_obeyed_and_checked(read):
    for value, mark in [
        ("tab", "\t"),
        ("\\t", "\t"),
        ("\t", "\t"),
        ("comma", ","),
        ("Semicolon", ";"),
        ("^", "^"),
    ]:
        assert read(saved(delimiter=mark), "--delimiter", value).cells == CELLS
    assert read("a,b\tc\n1,2\t3\n", "--input-format", "tsv").cells == [{"a,b": "1,2", "c": "3"}]
    assert read('"a"\n"b"\n', "--input-format", "csv", name="-").cells == [{"a": "b"}]
    assert read('"a"\n"b"\n', "--input-format", "jsonl").texts == ["a", "b"]
    wrong = [("--input-format", "xlsx"), ("--delimiter", ";;"), ("--delimiter", '"'), ("--delimiter", "t")]
    for flag, value in wrong + [("--input-encoding", value) for value in ["", "klingon", "UTF-8//IGNORE"]]:
        with refused(f"{flag}: "):
            read(CLEAN, flag, value)
    with refused("--delimiter does not go with --input-format jsonl"):
        read(CLEAN, "--input-format", "jsonl", "--delimiter", ",")


def test_a_row_of_another_width_is_bad_and_keeps_its_cells(read):
    table = read("id,text,team\n1,Hi, you,\n2,a,b,c,d\n3,Broken\nline,x\n4,ok,x\n5,ok,\n")
    assert [error.split(";")[0] for error in table.errors] == [
        f"line {line}: has {count} cells, but the header has 3"
        for line, count in [(2, 4), (3, 5), (4, 2), (5, 2)]
    ]
    assert table.rows[1]["cells"] == {"id": "2", "text": "a", "team": "b", "column_4": "c", "column_5": "d"}
    assert table.rows[2]["cells"] == {"id": "3", "text": "Broken", "team": ""}


@pytest.mark.parametrize("rest", [["b", "c"], ["b", "c, d"], ["b\nc", "d"], ["b", ""], ["b"] * 110_000])
def test_an_open_quote_spoils_one_row(read, rest):
    table = read('id,text,team\n1,"Oh no,x\n' + saved([str(i), text, "x"] for i, text in enumerate(rest)))
    assert table.texts == ['"Oh no', *rest]
    assert [error.split(";")[0] for error in table.errors] == [
        "line 2: a cell starts with a quote that is not closed"
    ]


def test_two_stray_quotes_do_not_hide_the_rows_between_them(read):
    table = read('id,text,team\n1,"Oh no,x\n2,b,x\n3,size 5",x\n4,d,x\n')
    assert table.texts == ["Oh no,x\n2,b,x\n3,size 5", "d"]
    assert [error.split(",")[0] for error in table.errors] == ["line 2: quotes join it to the lines up to 4"]


def test_other_quotes_are_text(read):
    texts = ['a 5" disk', '"Soon" is late', '"Yes" or "no"']
    assert read("text,id\n" + "".join(f"{text},1\n" for text in texts)).cells == [
        {"text": t, "id": "1"} for t in texts
    ]


@pytest.mark.parametrize("row", ["1\t{}\n", "{}\t1\n"])
def test_tsv_may_have_no_quoting(read, row):
    texts = ['"Open', "plain", 'size 5"', '"Soon" is late', '"Open again', 'a "b" c', '"Last']
    table = read(row.replace("1", "id").format("text") + "".join(map(row.format, texts)), name="t.tsv")
    assert table.cells == [{"id": "1", "text": text} for text in texts]


def test_a_huge_line_is_a_bad_row(read):
    table = read(f"id,text\n1,{'é' * 9_000_000}\n2,b\n")
    assert (table.texts, table.errors) == (
        ["é" * 511, "b"],
        ["line 2: is longer than 16 MiB, and only its start is kept"],
    )


@pytest.mark.parametrize("name", ["t.csv", "-"])
def test_the_first_accent_may_come_late(read, name):
    texts = ["plain"] * 50_000 + ["Grüße – “à bientôt”"]
    assert read("\n".join(["text", *texts]).encode("cp1252"), name=name).texts == texts


@pytest.mark.parametrize("name", ["t.csv", "-"])
@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (b"text\ncaf\xe9\nna\xc3\xafve\n", ["caf\ufffd", "naïve"]),
        (b"text\ncaf\xc3\nplain\n", ["caf\ufffd", "plain"]),
        (b"text\n\xff\xfe\nplain\n", ["\ufffd\ufffd", "plain"]),
        (b"\xef\xbb\xbftext\ncaf\xe9\nplain\n", ["caf\ufffd", "plain"]),
        ("text\na\ud800b\nnaïve\n".encode("utf-16", "surrogatepass"), ["a\ufffdb", "naïve"]),
    ],
)
def test_damage_spoils_one_row(read, name, content, texts):
    table = read(content, name=name)
    assert table.texts == texts
    assert [error[:30] for error in table.errors] == ["line 2: has bytes that are not"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "С меня списали дважды"),
        ("cp1250", "Zapłaciłem dwa razy"),
        ("cp1255", "חויבתי פעמיים"),
        ("shift_jis", "二重に請求されました"),
        ("gb18030", "我被扣了两次款"),
        ("euc-kr", "두 번 결제되었습니다"),
        ("macintosh", "J’ai payé deux fois"),
        ("cp850", "Gebühr zweimal bezahlt"),
    ],
)
def test_other_encodings_must_be_named(read, encoding, text):
    content = "\r\n".join(["text", "plain", text, text, text]).encode(encoding)
    with refused("line 3: the text is neither UTF-8 nor Windows-1252"):
        read(content)
    assert read(content, "--input-encoding", encoding).texts == ["plain", text, text, text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16be"])
def test_characters_and_line_ends_may_straddle_reads(read, encoding):
    rows = [[str(i), "🌱語" * (i % 7) + "\né"] for i in range(40_000)]
    table = read(saved([["id", "text"], *rows]).replace("\n", "\r\n").encode(encoding))
    assert [list(cells.values()) for cells in table.cells] == rows
    assert table.rows[-1]["line"] == 80_000


def zipped(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name in names:
            archive.writestr(name, "application/vnd.oasis.opendocument.spreadsheet" * (name == "mimetype"))
    return data.getvalue()


OTHER_FORMATS = {
    "Excel workbook (.xlsx), not CSV, TSV or JSON Lines; in Excel": zipped(
        "[Content_Types].xml", "xl/workbook.xml"
    ),
    "(.xls,": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
    "(.ods)": zipped("mimetype", "content.xml"),
    "(.numbers)": zipped("Index/Document.iwa"),
    "zip archive": zipped("t.csv"),
    "gzip -dc": gzip.compress(CLEAN.encode()),
    "Parquet": b"PAR1\x15\x04\x15",
    "binary data": random.Random(0).randbytes(5000),
}


@pytest.mark.parametrize("words", OTHER_FORMATS)
@pytest.mark.parametrize("name", ["t.csv", "-"])
def test_other_formats_get_directions(read, words, name):
    with refused(words):
        read(OTHER_FORMATS[words], name=name)


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson", "t.json", "t.csv", "t.txt", "-"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(read, name, encoding):
    objects = [{"text": "é\u2028", "n": 1.5, "tags": [None, {"a": True}]}, {"other": 2}]
    lines = ["", *(json.dumps(value, ensure_ascii=False) for value in objects), " ", '"bare"']
    table = read("\r\n".join(lines).encode(encoding), "--column", "absent", name=name)
    assert (table.columns, table.delimiter) == (["text", "n", "tags"], None)
    assert table.cells == [*objects, {"text": "bare"}]


@pytest.mark.parametrize("name", ["t.jsonl", "-"])
@pytest.mark.parametrize("bad", ['{"text": "cut', "{'text': 1}", "oops", "[1]", "7", "{", '{"a": 1, "a": 2}'])
def test_bad_json_is_a_bad_row(read, name, bad):
    table = read(f'{bad}\n{{"text": "a"}}\n{bad}\n"b"\n', name=name)
    assert [row["cells"] for row in table.rows] == [
        {"raw_line": bad},
        {"text": "a"},
        {"raw_line": bad},
        {"text": "b"},
    ]
    assert ([error[:8] for error in table.errors], table.columns) == (["line 1: ", "line 3: "], ["text"])


def test_quoted_lines_on_a_pipe_are_csv_only_under_a_header(read):
    assert read('"a"\n"b"\n', name="-").texts == ["a", "b"]
    assert read('"text"\n"b"\n', name="-").texts == ["b"]


@pytest.mark.parametrize(
    ("start", "row"), [("Title\nid,text\n", "1,{}\r"), ("text\n", "{}\n"), ("", '{{"text": "{}"}}\n')]
)
def test_a_pipe_gives_its_rows_as_they_come(build, start, row):
    with subprocess.Popen([build / "table_probe", "-"], stdin=-1, stdout=-1, bufsize=0) as probe:

        def answer(text):
            probe.stdin.write(text.encode())
            assert select.select([probe.stdout], [], [], 30)[0]
            return json.loads(probe.stdout.readline())

        assert "text" in answer(start + row.format("a"))["columns"]
        assert answer("")["cells"]["text"] == "a"
        assert answer(row.format("é"))["cells"]["text"] == "é"


def test_waiting_can_be_given_up(build):
    with subprocess.Popen([build / "table_probe", "-", "--stalls", "3"], stdin=-1, stderr=-1) as probe:
        assert (probe.wait(30), probe.stderr.read()) == (1, b"gave up waiting\n")


TEXTS = st.text(st.sampled_from(" \n\t\"',;|#=\\a1é語🌱"), max_size=8)


@examples(300)
@given(
    rows=st.integers(1, 4).flatmap(lambda n: st.lists(st.lists(TEXTS, min_size=n, max_size=n), min_size=1)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_python_writes_is_read_back(read, rows, delimiter, quoting, line_end, encoding):
    # Tabs and line breaks in one record could as well be several rows without quoting.
    assume(delimiter != "\t" or not any({"\t", "\n"} <= set("".join(row)) for row in rows))
    header = ["text", "b", "c", "d"][: len(rows[0])]
    content = saved([header, *rows], delimiter=delimiter, quoting=quoting).replace("\n", line_end)
    table = read(content.encode(encoding))
    assert [list(row["cells"].values()) for row in table.rows] == [
        row for row in rows if "".join(row).strip()
    ]
    assert all("look like rows of their own" in error for error in table.errors)


def test_public_data_reads_as_in_python(read, shared):
    path = shared / "data/banking77/test.csv"
    with path.open(encoding="utf-8") as file:
        assert read(path.read_bytes()).cells == list(csv.DictReader(file))
    content = (shared / "data/nlupp/banking.jsonl").read_bytes()
    assert read(content, name="t.jsonl").cells == [json.loads(line) for line in content.splitlines()]


@pytest.fixture(scope="module")
def write(build):
    def run(cells, delimiter=","):
        command = [build / "table_probe", "--write", delimiter]
        return subprocess.check_output(command, input=json.dumps(cells).encode()).decode()

    return run


def parsed(record, delimiter=","):
    return list(csv.reader(io.StringIO(record, newline=""), delimiter=delimiter))


def test_values_are_written_as_a_spreadsheet_reads_them(write):
    cells = [None, True, -3, 0.1, -1.25e-7, 5e-324, 'a "b"', "1.5", ["x", 1]]
    assert write(cells) == ',true,-3,0.1,-1.25e-07,0,"a ""b""",1.5,"[""x"",1]"\r\n'
    assert write(cells, ";") == ';true;-3;0,1;-1,25e-07;0;"a ""b""";1.5;"[""x"",1]"\r\n'
    assert write([""]) == '""\r\n'
    assert write(["a\0b\x1a\x1b"]) == "a␀b␚␛\r\n"


def test_no_text_becomes_a_formula(write):
    formulas = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(1)",
        "\tx",
        "\rx",
        "  =1",
        "\u00a0\n-x",
        "＝1",
        "＋1",
        "－x",
        "＠x",
        "-",
    ]
    assert parsed(write(formulas)) == [["'" + text for text in formulas]]
    harmless = ["-1.5", "+49", "-1,5e-3", "a=b", "it's", "To do:\n- milk (2)", "Hi; @bob", "a,=b"]
    assert parsed(write(harmless)) == [harmless]
    inner = ["a;=1", "a\n=1", 'a;"=1"', "a; +cmd|x", "a\t-SUM(1)"]
    assert parsed(write(inner)) == [["a;'=1", "a\n'=1", 'a;"\'=1"', "a; '+cmd|x", "a\t'-SUM(1)"]]


def test_a_cell_is_cut_to_what_excel_holds(write):
    assert parsed(write(["é" * 32_767, "é" * 32_768, "🌱" * 20_000])) == [
        ["é" * 32_767, "é" * 32_762 + "[cut]", "🌱" * 16_381 + "[cut]"]
    ]


@examples(200)
@given(cells=st.lists(TEXTS, min_size=1, max_size=4), delimiter=st.sampled_from(",;\t"))
def test_records_read_back_and_have_no_formula_in_any_locale(write, cells, delimiter):
    record = write(cells, delimiter)
    [row] = parsed(record, delimiter)
    assert [cell.replace("'", "") for cell in row] == [cell.replace("'", "") for cell in cells]
    for other in ",;\t":
        assert not any(cell.lstrip().startswith("=") for row in parsed(record, other) for cell in row)
