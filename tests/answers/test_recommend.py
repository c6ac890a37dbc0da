"""`recommend` on a synthetic shop. A user mostly buys within its country's range, and some items come into fashion."""

import json

import numpy as np
import pandas as pd
import pytest

from scalegcl import api
from scalegcl.answers.recommend.history import History, repeated_pairs
from scalegcl.answers.recommend.recommender import Moment
from scalegcl.base.errors import InputError, Interrupted
from scalegcl.distributed.job_file import read_job
from scalegcl.evaluation.holdout import hold_out
from scalegcl.graph.store import Graph
from scalegcl.storage.location import Location
from tests.support import close
from tests.tonight.support import command, prepared

USERS = 400
ACTIVE = 380
ITEMS = 200
TYPES = "--source-type", "user", "--target-type", "item"
QUICK = "--epochs", 0, "--set", "encoder.width=32", "--set", "evaluate.enabled=false"


def orders(rows=6000):
    rng = np.random.default_rng(0)
    user = rng.integers(ACTIVE, size=rows)
    item = rng.integers(ITEMS // 4, size=rows) * 4 + user % 4
    is_late = np.arange(rows) > 0.6 * rows
    item = np.where(is_late & (rng.random(rows) < 0.1), rng.integers(5, size=rows) * 4 + user % 4, item)
    item = np.where(rng.random(rows) < 0.3, user % ITEMS, item)  # a favourite
    return pd.DataFrame(
        {"user": user, "item": [f"i{each}" for each in item], "time": 1_700_000_000 + 600 * np.arange(rows)}
    )


ORDERS = orders()
KNOWN = ORDERS[:5400]
PEOPLE = pd.DataFrame({"id": range(USERS), "country": np.array(list("ABCD"))[np.arange(USERS) % 4]})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    command("run", prepared(folder, KNOWN, PEOPLE, *TYPES, "--node-type", "user"), "--out", folder / "run", *QUICK)
    return folder / "run"


@pytest.fixture
def recommend(cli, run, tmp_path):
    def ask(*options, status=0, run=run):
        printed = cli("recommend", run, "--out", tmp_path / "r.parquet", "--json", *options, status=status)
        if status:
            return printed.err
        return json.loads(printed.out), pd.read_parquet(tmp_path / "r.parquet")

    return ask


def pairs_of(table):
    return set(map(tuple, table.iloc[:, :2].to_numpy()))


def recall(lists, wanted):
    found = pairs_of(lists)
    return pd.DataFrame([(pair[0], pair in found) for pair in wanted]).groupby(0)[1].mean().mean()


def test_the_lists_beat_popularity_and_the_printed_recall_holds_on_later_rows(recommend):
    about, lists = recommend("--all")
    assert list(lists) == ["id", "neighbor", "rank", "score", "type", "neighbor_type"]
    assert lists["rank"].tolist() == list(range(1, 11)) * USERS and not pairs_of(lists) & pairs_of(KNOWN)
    assert (lists.groupby("id")["score"].diff().dropna() <= 0).all() and lists["score"].between(0, 1).all()
    printed = {name: each["recall"] for name, each in about["scores"]["lists"].items()}
    assert printed["recommend"] > 1.5 * max(printed["popularity"], printed["recent popularity"])
    assert recall(lists, pairs_of(ORDERS) - pairs_of(KNOWN)) == pytest.approx(printed["recommend"], abs=0.1)
    some = recommend(7, 3)[1]
    pd.testing.assert_frame_equal(some, lists.set_index("id").loc[[7, 3]].reset_index(), atol=1e-5)


def test_a_new_user_gets_what_users_like_it_chose(recommend):
    lists = recommend(*range(ACTIVE, USERS))[1]
    assert (lists["neighbor"].str[1:].astype(int) % 4 == lists["id"] % 4).mean() > 0.9


def test_repeats_put_the_favourite_first(recommend):
    firsts = recommend("--all", "--repeats", "--count", 1)[1].query(f"id < {ACTIVE}")
    assert (firsts["neighbor"] == "i" + (firsts["id"] % ITEMS).astype(str)).mean() > 0.8


def test_among_limits_the_lists(recommend, tmp_path):
    (tmp_path / "stock.csv").write_text("Item ID;left\ni150;3\ni151;1\ni152;2\nnew;9\n")
    about, lists = recommend("--all", "--among", tmp_path / "stock.csv")
    wanted = {(user, f"i{item}") for user in range(USERS) for item in (150, 151, 152)} - pairs_of(KNOWN)
    assert pairs_of(lists) == wanted and "1 of the ids" in about["warnings"][-1]
    lists[["id", "neighbor"]].to_csv(tmp_path / "pairs.csv", index=False)
    close(lists["score"].to_numpy(), recommend("--pairs", tmp_path / "pairs.csv")[1]["score"].to_numpy(), 1e-4)
    assert "--strict" in recommend(1, "--among", tmp_path / "stock.csv", "--strict", status=2)


def test_a_pair_has_the_score_that_it_has_in_a_list(recommend, tmp_path):
    lists = recommend(5, 390, 2)[1].sample(frac=1, random_state=0)
    others = pd.DataFrame({"neighbor": ["i6", "i5", "nothing"], "id": [5, 5, 5]})
    pd.concat([lists, others])[["neighbor", "id"]].set_axis(["item", "user"], axis=1).to_csv(tmp_path / "pairs.csv")
    about, scored = recommend("--pairs", tmp_path / "pairs.csv")
    assert scored["id"].tolist() == [*lists["id"], 5, 5, 5] and "1 of the pairs" in about["warnings"][0]
    close(scored["score"][:30].to_numpy(), lists["score"].to_numpy(), 1e-4)
    assert scored["score"][30] < lists.query("id == 5")["score"].min() and np.isnan(scored["score"][32])
    assert scored["linked"].tolist() == [False] * 31 + [True, False]


def test_pairs_whose_columns_could_be_either_way_round_get_a_question(recommend, tmp_path):
    (tmp_path / "pairs.csv").write_text("product,customer\ni5,7\n")
    assert "Name the two columns user and item" in recommend("--pairs", tmp_path / "pairs.csv", status=2)
    (tmp_path / "pairs.csv").write_text("customer,product\n7,i5\n")
    assert recommend("--pairs", tmp_path / "pairs.csv")[1]["neighbor"].tolist() == ["i5"]


def test_a_newer_graph_is_served_without_training(recommend, run, tmp_path):
    before = (run / "model.safetensors").read_bytes()
    tonight = prepared(tmp_path, ORDERS, PEOPLE, *TYPES, "--node-type", "user")
    lists = recommend("--all", "--graph", tonight)[1]
    assert not pairs_of(lists) & pairs_of(ORDERS) and (run / "model.safetensors").read_bytes() == before


def test_a_killed_job_goes_on_from_its_parts(recommend, monkeypatch):
    monkeypatch.setattr("scalegcl.answers.recommend.command.LISTS_A_PART", 1000)
    whole = recommend("--all")[1]
    lists = Moment.lists
    firsts = []

    def dying(self, askers, weights):
        firsts.append(askers[0])
        if len(firsts) == 3:
            raise Interrupted
        return lists(self, askers, weights)

    monkeypatch.setattr(Moment, "lists", dying)
    recommend("--all", status=Interrupted.exit_status)
    pd.testing.assert_frame_equal(recommend("--all")[1], whole)
    assert (np.array(firsts) - firsts[0]).tolist() == [0, 100, 200, 200, 300]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([999], "no user with the id 999"),
        ([1, "--all"], "Give some nodes' IDs"),
        ([1, "--from", "user", "--to", "user"], "scalegcl neighbors"),
        ([1, "--count", 5000], "from 1 to 1,000"),
        ([1, "--memory", "1MB"], "--memory"),
    ],
)
def test_bad_requests_name_their_cause(recommend, tmp_path, options, cause):
    assert cause in recommend(*options, status=2)
    assert not list(tmp_path.iterdir())


def test_a_tiny_graph_gives_friends_of_friends_by_name(cli, tmp_path):
    edges = pd.DataFrame({"source": ["a", "b", "c", "d"], "target": ["b", "c", "d", "e"]})
    nodes = pd.DataFrame({"id": list("abcdef"), "Name": ["Ann", "Bo", "[b]Cy", "Di", "Ed", "Flo"]})
    cli("run", prepared(tmp_path, edges, nodes), "--out", tmp_path / "run", *QUICK)
    said = cli("recommend", tmp_path / "run", "a", "--count", 1).out
    assert "too few edges" in said and said.split()[-4:-1] == ["1", "c", "[b]Cy"]
    assert "Bo" in cli("neighbors", tmp_path / "run", "a").out


def test_a_cut_knows_no_later_row(run):
    graph = Graph(run.parent / "graph")
    earlier = hold_out(graph, 0.1, "time").graph
    cut = earlier.edge_rows["time"].max()
    before = KNOWN[KNOWN["time"] <= cut]
    assert len(repeated_pairs(graph, earlier)) == len(pairs_of(before) & pairs_of(KNOWN[KNOWN["time"] > cut]))
    faded = np.exp(-np.arange(len(before))[::-1] / len(before) / 0.1)
    items = np.arange(*graph.range_of("item"))
    recent = pd.Series(faded).groupby(before["item"]).sum()[graph.ids_of(items, None).to_pylist()]
    close(History.of(earlier).popularity[items, 1], np.log1p(100 * recent.to_numpy()), 1e-3)


def test_a_user_without_edges_or_columns_gets_the_popular_items(cli, recommend, tmp_path):
    graph = prepared(tmp_path, KNOWN[["user", "item"]], PEOPLE[["id"]], *TYPES, "--node-type", "user")
    cli("run", graph, "--out", tmp_path / "run", *QUICK)
    lists = recommend(USERS - 1, run=tmp_path / "run")[1]
    buyers = KNOWN.groupby("item")["user"].nunique()
    assert buyers[lists["neighbor"]].tolist() == sorted(buyers, reverse=True)[:10]


@pytest.mark.parametrize("periods", [1, 4])
def test_coarse_times_still_rank_repeats(cli, recommend, tmp_path, periods):
    coarse = KNOWN.assign(time=1_700_000_000 + 86_400 * (np.arange(len(KNOWN)) * periods // len(KNOWN)))
    cli("run", prepared(tmp_path, coarse, None, *TYPES), "--out", tmp_path / "run", *QUICK)
    lists = recommend("--all", "--repeats", "--count", 3, run=tmp_path / "run")[1]
    assert (lists["neighbor"] == "i" + (lists["id"] % ITEMS).astype(str)).sum() > 0.8 * ACTIVE


@pytest.mark.parametrize("text", ["item_id\ni150\n", "name,Item\nlamp,i150\n"])
def test_a_stock_file_is_read_by_its_header(recommend, tmp_path, text):
    (tmp_path / "stock.csv").write_text(text)
    assert recommend(1, "--among", tmp_path / "stock.csv", "--strict")[1]["neighbor"].tolist() == ["i150"]


def test_a_job_file_serves_tonights_tables(run, tmp_path):
    ORDERS.to_csv(tmp_path / "orders.csv", index=False)
    PEOPLE.to_csv(tmp_path / "users.csv", index=False)
    tables = (
        f'edges = "{tmp_path}/orders.csv"\nnodes = "{tmp_path}/users.csv"\nsource_type = "user"\ntarget_type = "item"'
    )
    text = f'version = 2\ncommand = "recommend"\nout = "{run}"\n[tables]\n{tables}\n'
    (file := tmp_path / "job.toml").write_text(text)
    with pytest.raises(InputError, match=r"needs a \[recommend\]"):
        read_job(Location(file), {})
    file.write_text(f'{text}[recommend]\nout = "{tmp_path}/r.csv"\n')
    api.perform(read_job(Location(file), {}).job())
    lists = pd.read_csv(tmp_path / "r.csv")
    assert len(lists) == 10 * USERS and not pairs_of(lists) & pairs_of(ORDERS)
