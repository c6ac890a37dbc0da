"""Tables that have a plausible wrong reading. Each gives the right graph, or a question."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scalegcl import InputError
from tests.sources.tables.support import edges_of, ids_of, load

RING = "source,target\n1,2\n2,3\n3,1\n"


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
        "#\tFromNodeId\tToNodeId\n1\t2\t.5\n2\t3\t.6\n3\t1\t.7\n",
        "source   target\n------   ------\n1   2\n2   3\n3   1\n\n(3 rows affected)\n",
        " source | target\n--------+--------\n 1 | 2\n 2 | 3\n 3 | 1\n(3 rows)\n",
        "source,target\n1,2\nSource,Target\n2,3\n3,1\n",
        "source,target\n1,2.0\n2,3.0\n3,1.0\n",
        "1.000000000000000000e+00 2.000000000000000000e+00\n2.0 3.0\n3.0 1.0\n",
        'source,target\n1,"[2, 3]"\n2,[3]\n3,[]\n',
        "payer,payee\n1,2\n2,3\n3,1\n",
        "source,src_id,dst_id\nweb,1,2\napp,2,3\nweb,3,1\n",
        "1\tknows\t2\n2\tknows\t3\n3\tknows\t1\n",
        'source,target,note\n1,2,a\n2,3,b\n3,1,"Called twice:\nbilling,roaming,upgrade"\n',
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


PAIRS = [(i % 15, (7 * i + i // 15) % 15) for i in range(60)]


def rows(header, form):
    return header + "".join(form.format(i=i, u=u, v=v, flag=i % 2) + "\n" for i, (u, v) in enumerate(PAIRS))


ENDS = {"source_column": "1", "target_column": "2"}
TYPES = {"source_type": "user", "target_type": "item"}
EXACT = {"id_spelling": "exact"}
IDS = "id,label\n" + "".join(f"{i},{'ab'[i % 2]}\n" for i in range(15))
# The edges, any nodes, what the question says, and the options that answer it
QUESTIONS = [
    (rows("order_id,user_id,shop\n", "T{i},u{u},s{v}"), None, "which of order_id, user_id, shop", ENDS),
    (rows("user,item_id,source\n", "u{u},p{v},web{flag}"), None, "--source-column user --target-column item_id", ENDS),
    (rows("", "{i}000 {u} {v}"), None, "--source-column 2 --target-column 3", ENDS | {"weight_column": "none"}),
    (rows("", "2025-03-14,u{u},p{v}"), None, "may be a time or a row's number", ENDS),
    (rows("order_id,customer_id,product\n", "{u},c{v},p{flag}"), None, "which of order_id, customer_id", ENDS),
    (rows("user,item,source,destination\n", "u{u},p{v},web,cart{flag}"), None, "--target-column item", ENDS),
    (rows("source,target,signup_date\n", "{u},{v},2024-01-02"), None, "signup_date may be", {"time_column": "none"}),
    (
        rows("source,target,created_at\n", "{u},{v},{flag}700000000") + "1,2,0\n",
        None,
        "created_at may",
        {"time_column": "3"},
    ),
    ("[1, 2]\n[2, 3]\n", None, "bracket", ENDS),
    ("0 1 2 3 4\n1 2 3 4 0\n", None, "Transpose", ENDS),
    (rows("user,item\n", "{u},{v}"), None, "--source-type user --target-type item", TYPES),
    (rows("gene,article\n", "{u},{v}"), None, "--shared-ids", {"shared_ids": True}),
    (rows("src,src_type,dst,dst_type\n", "{u},drug,{v},disease"), None, "--source-type drug", TYPES),
    (rows("source,target\n", "p{u},p{v};p{i}"), None, "--encode target=list", {"encode": ("target=list",)}),
    (rows("source,target,label\n", "{u},{v},{flag}"), None, "--link-column label", {"link_column": "none"}),
    (rows("", "{u} {v} {flag}"), None, "--weight-column 3", {"weight_column": "3"}),
    (rows("source,target,risk_score\n", "{u},{v},.{i}"), None, "--weight-column none", {"weight_column": "none"}),
    (rows("source,target,sent,paid\n", "{u},{v},2024-01-02,2024-03-04"), None, "sent or paid", {"time_column": "paid"}),
    (rows("source,target,t0\n", "{u},{v},17000000{i:02}"), None, "--time-column t0", {"time_column": "t0"}),
    (rows("source,target,day\n", "{u},{v},{flag}1/02/2024"), None, "--dates", {"dates": "day-first"}),
    (rows("15 60\n", "{u} {v}"), None, "--header", {"header": True}),
    (rows("source,target\n", "{u},{v}") + "3,NULL\n", None, "NULL look like missing", EXACT),
    (rows("source,target\n", "{u},{v}") + "3,na\n", None, "na look like missing", EXACT),
    (rows("source,target\n", "{u},{v}") + "3,4.0\n", None, "4.0 stand among whole numbers", EXACT),
    (rows("source,target\n", "0xa{u},0xA{v}"), None, "letter case", {"id_spelling": "any-case"}),
    (rows("source,target\n", "{u},{v:04}"), None, "leading zeros", EXACT),
    ("source,target\n1.23456E+15,1.23457E+15\n", None, "rounded by a spreadsheet", EXACT),
    ("from,to\nsource,target\nann,bob\n", None, "header among the rows", EXACT),
    (RING, IDS + "Total,\n", "row of totals", EXACT),
    (RING, "1 0.5 0\n2 0.7 1\n3 0.1 1\n", "--label-column -1", {"label_column": "none"}),
    (RING, ",rank,w\n1,3,0.1\n2,1,0.3\n3,2,0.9\n", "--id-column rank", {"id_column": "rank"}),
    (RING, "id,label,class\n1,a,x\n2,b,x\n3,a,y\n", "label or class may be the label", {"label_column": "class"}),
    (RING, "id,label\n1,-1\n2,0\n3,1\n", "--missing-label empty", {"missing_label": "empty"}),
    (RING, "id,price\n1,$5\n2,€7\n3,$9\n", "not all in one unit", {"ignore_columns": ("price",)}),
    (RING, "id,reach\n1,950\n2,1.2k\n3,3k\n", "not all in one unit", {"ignore_columns": ("reach",)}),
    (RING, "id,born\n1,2023-01-31\n2,2023-02-31\n3,2023-03-31\n", "is not a date", {"unreadable_cells": "gap"}),
]


@pytest.mark.parametrize(("edges", "nodes", "question", "answer"), QUESTIONS, ids=[each[2] for each in QUESTIONS])
def test_a_table_without_one_plain_reading_is_a_question_that_an_option_answers(edges, nodes, question, answer):
    with pytest.raises(InputError, match=question):
        load(edges, nodes)
    graph = load(edges, nodes, **answer)
    assert edges_of(graph) and not graph.manifest["notes"]["warnings"]


def test_the_answers_give_the_graphs_that_they_say():
    links = {frozenset(pair) for i, pair in enumerate(PAIRS) if i % 2 and len(set(pair)) == 2}
    assert edges_of(load(rows("source,target,label\n", "{u},{v},{flag}"), link_column="label")) == links
    assert load(rows("source,target\n", "0xa{u},0xA{v}"), id_spelling="any-case").num_nodes == 15
    assert len(edges_of(load("source,target\np1,p2;p3\np2,p3\n", encode=("target=list",)))) == 3
    assert load(RING, "id,label\n1,-1\n2,0\n3,1\n", missing_label="-1").labels.tolist() == [-1, 0, 1]


def test_two_tables_that_share_no_id_of_a_type_are_a_question(cli, tmp_path):
    (tmp_path / "a.csv").write_text("user,item\n1,5\n2,6\n")
    (tmp_path / "b.csv").write_text("item,brand\ni5,1\ni6,1\n")
    entry = '[[edges]]\nfile = "{}.csv"\nsource_type = "{}"\ntarget_type = "{}"\n'
    (tmp_path / "g.toml").write_text(entry.format("a", "user", "item") + entry.format("b", "item", "brand"))
    assert "no item in common" in cli("prepare", tmp_path / "g.toml", "--out", tmp_path / "g", status=2).err


@pytest.mark.parametrize(
    "text",
    [
        "user_id,friend_id,channel\n1,2,web\n2,3,app\n",
        "source,target\n007,7.0\nNA,ann\n",
        "user,item\n1,7\n2,8\n",
        "author,coauthor\n1,2\n2,3\n",
        "source,target,date,year\n1,2,2024-01-05,2024\n2,3,2025-01-05,2025\n",
        rows("userId,movieId,tag\n", "u{u},m{v},tag {v}{flag}"),
        "from,to,amount,fee\n1700000002,1700000001,5,1\n1700000001,1700000003,6,1\n",
        "source,target,origin\nA,x,x\nB,y,z\n",
        "from,to,duration,cost\n1415555010,1415555011,5,1\n1415555011,1415555012,6,1\n",
        "source,target,referrer\nann,film,bob\nbob,film,ann\n",
        "from,to\nNew York,York\nYork,route 66\nroute 66,Georgia (US)\n",
    ],
)
def test_a_right_guess_passes_in_silence(text):
    graph = load(text)
    assert graph.manifest["notes"]["tables"]["edges"]["ends"] == text.split("\n")[0].split(",")[:2]
    assert not graph.manifest["notes"]["warnings"]


def test_a_display_name_is_no_class_unless_it_is_named():
    nodes = "Id,Label\n" + "".join(f"{i},Town {i}\n" for i in range(12))
    graph = load(RING, nodes)
    assert graph.labels is None and graph.manifest["notes"]["tables"]["nodes"]["ignored"] == {
        "Label": "a name, not a class"
    }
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


def test_a_table_of_several_pairs_of_types_is_not_given_one():
    with pytest.raises(InputError, match="drug to disease, gene to drug. Split it"):
        load("src,src_type,dst,dst_type\n1,drug,1,disease\n1,gene,2,drug\n", **TYPES)
