"""Files as people save them give the clean file's store, or a message that names the cause."""

import gzip

import pytest

from scalegcl import InputError
from scalegcl.sources.tables import parts
from tests.sources.tables.support import edges_of, ids_of, load, write

EDGES = "source,target\n1,2\n2,3\n10,1\n3,4\n"
NODES = "id,age,score,label\n1,30,0.5,a\n2,41,1.25,b\n3,25,-2.5,a\n4,33,1000.5,\n10,52,3,b\n"


def quoted(text):
    return "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


def with_row(text, number, line):
    lines = text.splitlines()
    return "\n".join([*lines[:number], line, *lines[number:]]) + "\n"


SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "blanks after commas": lambda text: quoted(text).replace(",", ", "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line break": str.rstrip,
    "header case": lambda text: text.replace(head := text.splitlines()[0], head.upper()),
    "blank rows": lambda text: (
        "\n" + with_row(with_row(text, 2, ""), 4, "," * text.splitlines()[0].count(",")) + "  \n\n"
    ),
    "title": lambda text: "Exported from the warehouse\n\n" + text,
    "title with a comma": lambda text: "Node export, March 2026\n" + text,
    "padded title": lambda text: "Export" + "," * text.splitlines()[0].count(",") + "\n" + text,
    "Excel's sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "comments": lambda text: "# made by us, today\n" + with_row(text, 3, "# a, b"),
    "quotes": quoted,
    "decimal commas": lambda text: text.replace(",", ";").replace("1000.5", "1\u00a0000.5").replace(".", ","),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "pandas' index": lambda text: "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(text.splitlines())),
    "reversed rows": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "UTF-16": lambda text: text.encode("utf-16"),
    "repeated header": lambda text: with_row(text, 3, text.splitlines()[0]),
}


@pytest.mark.parametrize("change", SAVED)
def test_a_file_as_people_save_it_gives_the_same_store(change):
    assert load(SAVED[change](EDGES), SAVED[change](NODES)).fingerprint == load(EDGES, NODES).fingerprint


def test_the_clean_files():
    graph = load(EDGES, NODES)
    assert ids_of(graph) == [1, 2, 3, 4, 10] and edges_of(graph) == set(
        map(frozenset, [(1, 2), (2, 3), (10, 1), (3, 4)])
    )
    assert graph.features.tolist() == [[30, 0.5], [41, 1.25], [25, -2.5], [33, 1000.5], [52, 3]]
    assert graph.labels.tolist() == [0, 1, 0, -1, 1] and graph.manifest["feature_names"] == ["age", "score"]


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n10 1\n3 4\n",
        "  1   2 \n2\t3\n\n10 1\n3 4",
        "# Directed graph\n# Nodes: 5 Edges: 4\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n10\t1\n3\t4\n",
        "#source,target\n1,2\n2,3\n10,1\n3,4\n",
        "Edge list\nsrc dst\n1 2\n2 3\n10 1\n3 4\n",
        "My own graph\n1,2\n2,3\n10,1\n3,4\n",
        "1,2,0.5\n2,3,1\n10,1,7\n3,4,2\n",
        "weight,to,from\n9,1,2\n9,2,3\n9,10,1\n9,3,4\n",
        "edge_id,node_1,node_2,time\n7,1,2,0\n8,2,3,0\n9,10,1,0\n6,3,4,0\n",
        "src dst weight\n1 2 0,5\n2 3 1,5\n10 1 0,25\n3 4 2,5\n",
        "".join(f"{pair} {{'weight': 4, 'color': 'r'}}\n" for pair in ("1 2", "2 3", "10 1", "3 4")),
        "1,2,a;b\n2,3,a;b\n10,1,a;b\n3,4,a;b\n",
        'src,dst,tags\n1,2,"a;b"\n2,3,"a;b"\n10,1,"two\nlines, here"\n3,4,"a;b"\n',
        "Export of friends,2024-01-05\nuser,friend\n1,2\n2,3\n10,1\n3,4\n",
        "who,whom\n1,2\n2,3\n10,1\n3,4\n",
    ],
)
def test_edge_lists(text):
    graph = load(text)
    clean = load(EDGES)
    assert ids_of(graph) == ids_of(clean) and edges_of(graph) == edges_of(clean)


def test_gzip_and_a_folder_of_parts(tmp_path):
    (tmp_path / "part-0.csv").write_text("source,target\n1,2\n2,3\n")
    (tmp_path / "part-1.csv.gz").write_bytes(gzip.compress(b"Target,Source\n1,10\n4,3\n"))
    (tmp_path / "part-2.csv").write_text("source,target")
    (tmp_path / "part-3.csv").touch()
    (tmp_path / "_SUCCESS").write_text("{}")
    assert load(tmp_path).fingerprint == load(EDGES).fingerprint
    with pytest.raises(InputError, match="truncated"):
        load(write(gzip.compress(EDGES.encode() * 50)[:-20], "edges.csv.gz"))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("a,b\nb,c\n", ["a", "b", "c"]),
        ("node1,node2\nnode3,node4\n", ["node1", "node2", "node3", "node4"]),
        ("node1,node2\nann,bob\n", ["ann", "bob"]),
        ("u17,i4\nu2,i9\n", ["i4", "i9", "u17", "u2"]),
        ("user_id,friend_id\nann,bob\n", ["ann", "bob"]),
        ("from,to\nNew York,Los Angeles\n", ["Los Angeles", "New York"]),
        ("cat dog\ndog bird\nbird head\nhead cat\n", ["bird", "cat", "dog", "head"]),
        ("Head Office,Leeds\nLeeds,York\n", ["Head Office", "Leeds", "York"]),
        ("src,dst\nx|1,x|2\n", ["x|1", "x|2"]),
        ("User,Item\nann,tea\nbob,jam\n", ["ann", "bob", "jam", "tea"]),
        ("payer,payee\nann,bob\ncy,di\n", ["ann", "bob", "cy", "di"]),
        ("Kunde,Artikel\nK1,B07X\nK2,B08Y\n", ["B07X", "B08Y", "K1", "K2"]),
        ("007,7\n7,7.0\n", ["007", "7", "7.0"]),
    ],
)
def test_headers_above_text_ids(text, ids):
    assert ids_of(load(text)) == ids


@pytest.mark.parametrize(
    ("edges", "nodes", "message", "option"),
    [
        ("ann,bob\ncy,di\n", None, "edges.csv, row 1: .* header or data", {"header": False}),
        ("book,paper\ncat,dog\n", None, "header or data", {"header": False}),
        ("admin,home\nu1,about\nu2,p7\n", None, "header or data", {"header": False}),
        ("from,to\n#ai,#ml\nx,y\n", None, "row 2, column 1: .*--no-comments", {"comments": False}),
        (
            EDGES + "\n4,99\n",
            NODES,
            "edges.csv, row 7, column target: the id 99 .*--unknown-ids",
            {"unknown_ids": "drop"},
        ),
        (EDGES + "98,4\n", NODES, "row 6, column source: the id 98", {"unknown_ids": "add"}),
        (EDGES, NODES + "2,1,1,a\n", "nodes.csv, row 7, column id: the id 2 is repeated", {"repeated_ids": "first"}),
        (with_row(EDGES, 2, "# note\n5"), None, "edges.csv, row 4, column 2: the row has 1 fields", None),
        (EDGES + "1,2,3\n", None, "row 6, column 3: the row has 3 fields", None),
        ("5\n1,2\n2,3\n", None, "row 1, column 2", None),
        ("1 2\n2 3\n4\n5 6\n", None, "row 3, column 2", None),
        ("from,to\n1,1,2\n2,2,3\n3,5,6\n", None, "row 1, column 3", None),
        (EDGES + "4,\n", None, "row 6, column target: the id is empty", None),
        (EDGES + '4,"5\n6,7\n', None, "row 6: .*unclosed quote", None),
        ('src\tdst\tnote\n1\t2\tok\n2\t3\t"hello\n3\t4\tx\n', None, "row 3: an unclosed quote", None),
        ('src,dst\n1,2\n# was,"old\n2,3\n3,4\n', None, "row 3: an unclosed quote", None),
        ("x|11,x|12\nx|12,x|13\n", None, "--separator", {"separator": ","}),
        ("a_id,b_id,start,end\n1,2,8,9\n", None, "--source-column", {"source_column": "1", "target_column": "2"}),
        ("from,to\na,b\n", "country,2020,2021\na,5,1\nb,7,3\n", "header or data", {"header": True}),
        (EDGES, 'id,e\n1,"[.1,2]"\n2,"[1,2,3]"\n', "row 3, column e: .* is not a list of 2", None),
        (EDGES, "# x\n" + NODES.replace("41", "old"), "row 4, column age: old is not", {"ignore_columns": ("AGE",)}),
        (EDGES, NODES.replace("41", "inf"), "row 3, column age: inf is not a finite", None),
        (EDGES, "id;x\n1;1,234\n2;5\n3;6\n4;7\n10;8\n", "row 2, column x: 1,234 .*--decimal", {"decimal": ","}),
        (EDGES.encode("utf-32"), None, "not UTF-8", None),
        ("a,b,c\n1,2,3\n", None, "--source-column", {"source_column": "a", "target_column": "3"}),
        ("source,target\n", None, "0 nodes", None),
    ],
)
def test_a_fault_is_placed_and_its_option_accepts_it(edges, nodes, message, option):
    with pytest.raises(InputError, match=message):
        load(edges, nodes)
    if option:
        assert load(edges, nodes, **option).num_nodes > 1


def test_row_numbers_hold_across_blocks(monkeypatch):
    monkeypatch.setattr(parts, "MAX_LINE_BYTES", 256)
    lines = [f"{i},{i + 1}" if i % 7 else ["", "# note"][i % 2] for i in range(1, 900)]
    assert load("\n".join(lines)).manifest["counts"]["edge_rows"] == 771
    with pytest.raises(InputError, match="row 900, column 2: the id is empty"):
        load("\n".join([*lines, "5,"]))


@pytest.mark.parametrize("before", [0, 2_000_000])
def test_an_endless_line_is_refused(before):
    with pytest.raises(InputError, match="longer than the limit"):
        load("1,2\n" * before + "1," + "9" * 3 * parts.MAX_LINE_BYTES + "\n")


def test_an_empty_part_is_a_question_unless_its_job_succeeded(tmp_path):
    (tmp_path / "p0.csv").write_text(EDGES)
    (tmp_path / "p1.csv").touch()
    with pytest.raises(InputError, match="has empty parts, such as p1.csv"):
        load(tmp_path)
    (tmp_path / "_SUCCESS").touch()
    assert load(tmp_path).fingerprint == load(EDGES).fingerprint


def test_a_header_in_a_file_of_its_own_names_the_other_parts(tmp_path):
    (tmp_path / "knows_0.csv").write_text("1,2,5\n2,3,6\n")
    (tmp_path / "knows_header.csv").write_text(":START_ID,:END_ID,weight:double\n")
    assert load(tmp_path).weights.tolist() == [5, 5, 6, 6]


def test_a_header_that_shows_its_separator_settles_it():
    text = "source,target\nNorth Pier 0,Oak Street Books 3\nOak Street Books 3,Lake and Hill 1\n"
    assert ids_of(load(text)) == ["Lake and Hill 1", "North Pier 0", "Oak Street Books 3"]
