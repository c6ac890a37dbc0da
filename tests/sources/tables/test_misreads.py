"""Tables that have a plausible wrong reading. Each gives the right graph, a question or a warning."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scalegcl import InputError
from tests.sources.tables.support import edges_of, ids_of, load

RING = "source,target\n1,2\n2,3\n3,1\n"


def warnings_of(graph):
    return " ".join(graph.manifest["notes"]["warnings"])


@pytest.mark.parametrize(
    "text",
    [
        '"from" "to"\n"1" 1 2\n"2" 2 3\n"3" 3 1\n',
        '"from"\t"to"\n"7"\t1\t2\n"8"\t2\t3\n"9"\t3\t1\n',
        "#;Payer;Payee\n7;1;2\n8;2;3\n9;3;1\n",
        "user\tuser\n1\t2\n2\t3\n3\t1\n",
        '\ufeffsource,target\n1,2\n\ufeff"source","target"\n2,3\n3,1\n',
        "note,source,target\n# of calls,1,2\n#,2,3\nfine,3,1\n# a remark\n",
        "weight,source,target\n9,1,2\n# 9,7,7\n9,2,3\n9,3,1\n",
        'source,target,note\n1,2,"We show\nthat it\nworks"\n2,3,"And\nso\non"\n3,1,"The\nvery\nend"\n',
        'source,target,"a long\nname"\n1,2,x\n2,3,x\n3,1,x\n',
        "type,source,target\nknows,1,2\n# knows,2,9\n# remark,,\nlikes,2,3\nknows,3,1\n",
        "#\tFromNodeId\tToNodeId\n1\t2\t5\n2\t3\t6\n3\t1\t7\n",
        "source target\n1 2 0.5\n2 3 0.1\n3 1 0.2\n",
        "% change,source,target\n5,1,2\n5,2,3\n5,3,1\n",
    ],
)
def test_the_right_rows_and_ends(text):
    graph = load(text)
    assert ids_of(graph) == [1, 2, 3] and edges_of(graph) == edges_of(load(RING))
    assert "#" not in graph.manifest["notes"]["tables"]["edges"]["summed"]


def test_no_row_is_lost_to_a_likeness():
    assert ids_of(load("from,to\nWA,OR\n", "id\nID\nWA\nOR\n")) == ["ID", "OR", "WA"]
    assert len(edges_of(load("%E4 1\n1 2\n2 3\n", header=False))) == 3
    with pytest.raises(InputError, match="the row has 2 fields"):
        load('"source","target"\n"a","b",1\n"b","c",2\n"c","d",3\n')


def test_pandas_numbers_above_text_are_a_header():
    assert ids_of(load("0,1\nann,bob\nbob,cy\n")) == ["ann", "bob", "cy"]
    assert ids_of(load("0,1\n1,2\n")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat\teats\trat\nrat\teats\tnut\nowl\tsees\tcat\ncat\tsees\towl\n", "in common with column 3"),
        ("source,src_id,dst_id\nweb,1,2\napp,2,3\n", "in common with src_id"),
        ("caller,callee,from,to\na,b,2024-01-01,2024-02-01\nb,c,2024-01-05,2024-03-01\n", "look like times"),
        ("[1, 2]\n[2, 3]\n", "bracket"),
        ("u1\ti1 i2\nu2\ti2\n", ".adjlist"),
        ("0 1 2 3 4\n1 2 3 4 0\n", "Transpose"),
    ],
)
def test_a_guess_that_the_values_contradict_is_a_question(text, cause):
    with pytest.raises(InputError, match=f"{cause}.*--source-column"):
        load(text)
    assert edges_of(load(text, source_column="1", target_column="2"))


@pytest.mark.parametrize(
    "text",
    [
        "1 101 1\n1 102 2\n2 101 1\n",
        "from,to,amount,fee\n1700000002,1700000001,5,1\n1700000001,1700000003,6,1\n",
        "source,target,origin\nA,x,x\nB,y,z\n",
        "from,to,duration,cost\n1415555010,1415555011,5,1\n1415555011,1415555012,6,1\n",
        "source,target,referrer\nann,film,bob\nbob,film,ann\n",
        "from,to\nNew York,York\nYork,route 66\nroute 66,Georgia (US)\n",
    ],
)
def test_a_right_guess_passes_in_silence(text):
    assert not warnings_of(load(text))


@pytest.mark.parametrize(
    ("edges", "nodes", "warning"),
    [
        ("source,target\n1.23456E+15,1.23457E+15\n", None, "rounded by a spreadsheet"),
        ("source,target\nann,NULL\nbob,\\N\n", None, "NULL, \\N look like missing values"),
        ("source,target\n'ann','bob'\n", None, "stray brackets or quotes"),
        ("from,to\nsource,target\nann,bob\n", None, "header among the rows"),
        ("1700000000 1 2\n1700000020 2 3\n", None, "look like times"),
        ("note,source,target\n# of calls,1,2\nfine,2,3\n", None, "row 2 starts with #, and is taken as data"),
        ("1,10,20\n2,20,30\n3,30,10\n", None, "counts the rows"),
        ("Ann Ash Bo Elm\nBo Elm Ann Ash\n", None, "If names hold blanks"),
        (RING, "1 0.5 0\n2 0.7 1\n3 0.1 1\n", "--label-column -1"),
        (RING, ",rank,w\n1,3,0.1\n2,1,0.3\n3,2,0.9\n", "--id-column rank"),
    ],
)
def test_a_doubt_is_a_warning(edges, nodes, warning):
    assert warning in warnings_of(load(edges, nodes, header=False if edges.startswith("Ann") else None))


def test_a_display_name_is_no_class_unless_it_is_named():
    nodes = "Id,Label\n" + "".join(f"{i},Town {i}\n" for i in range(12))
    graph = load(RING, nodes)
    assert graph.labels is None and "different on nearly every node" in warnings_of(graph)
    assert load(RING, nodes, label_column="label").shape.classes == 12


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_folders_give_labels_and_the_null_one_gives_none(tmp_path, kind):
    for node, label in enumerate(["a", "__HIVE_DEFAULT_PARTITION__", "b"], 1):
        (folder := tmp_path / f"label={label}" / "year=2024").mkdir(parents=True)
        if kind == "csv":
            (folder / "part.csv").write_text(f"id,f\n{node},0.5\n")
        else:
            pq.write_table(pa.table({"id": [node], "f": [0.5]}), folder / "part.parquet")
    graph = load(RING, tmp_path)
    assert graph.labels.tolist() == [0, -1, 1]
    assert graph.manifest["feature_names"] == (["f"] if kind == "csv" else ["f", "year"])
