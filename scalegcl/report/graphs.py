"""How a graph's tables were read, and its sizes, in words."""

from collections.abc import Iterator, Sequence
from typing import Any

Result = dict[str, Any]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def _understood(role: str, about: Result) -> Iterator[str]:
    yield (f"Read {about['rows']:,} rows of {role} from {about['file']}")
    lines = {name: about.get(name) for name in ("id", "label", "split")}
    ends = about.get("ends", [])
    types = about.get("types")
    lines["ends"] = _some([f"{end} ({kind})" for end, kind in zip(ends, types, strict=True)] if types else ends)
    if ends and not types:
        lines["ids"] = "shared by both ends. For two kinds of node, add --source-type and --target-type"
    lines |= {"weight": about.get("weight"), "time": about.get("time"), "summed": _some(about.get("summed", []))}
    lines["features"] = _some(about.get("features", []))
    encodings = about.get("encodings", {})
    for kind in dict.fromkeys(encodings.values()):
        lines[f"  as {kind}"] = _some([name for name in encodings if encodings[name] == kind])
    lines["ignored"] = _some([f"{name} ({why})" for name, why in about.get("ignored", {}).items()])
    lines["left out"] = _some([f"{count:,} rows with {why}" for why, count in about.get("left_out", {}).items()])
    if about.get("without_weight"):
        lines["weight"] = f"{about['weight']}, and 1 on the {about['without_weight']:,} rows that have none"
    lines["skipped as a title"] = _some(about.get("titles", []))
    for name in filter(lines.get, lines):
        yield (f"  {name}: {lines[name]}")


def _lines(result: Result, place: str) -> Iterator[str]:
    shape = result["shape"]
    counts = result["counts"]
    tables = result["notes"].get("tables", {})
    yield (f"Prepared {result['name']} in {place}")
    for role, about in tables.items():
        yield from _understood(role, about)
    yield (f"Nodes: {shape['nodes']:,}, of which {counts['isolated_nodes']:,} isolated")
    types = result.get("types")
    if types:
        yield ("Types: " + ", ".join(f"{kind['name']} {kind['stop'] - kind['start']:,}" for kind in types))
    yield (
        f"Edges: {shape['edges'] // 2:,} undirected{' and weighted' if shape.get('weighted') else ''}, from "
        f"{counts['edge_rows']:,} rows less {counts['duplicates']:,} duplicates and {counts['self_loops']:,} self loops"
    )
    if tables and (dropped := sum(each["rows"] for each in tables.values() if "ends" in each) - counts["edge_rows"]):
        yield (f"Dropped: {dropped:,} edge rows with unknown ids")
    if any(each["directed"] for each in result.get("edge_tables", [])):
        yield ("Direction: each node's edges in and out are counted apart. If it means nothing, add --undirected")
    elif tables and not types:
        yield ("Direction: not used. If it means something, add --directed")
    yield (f"Degrees: mean {shape['edges'] / shape['nodes']:.1f}, largest {counts['max_degree']:,}")
    origin = result["notes"].get("features")
    if origin == "structural":
        yield ("Features: none, so a run makes structural ones from the edges")
    else:
        yield (f"Features: {shape['features']:,} columns{f' from {origin}' if origin else ''}")
    several = ", several a node" * ("memberships.npy" in result["files"])
    if "targets.npy" in result["files"]:
        yield (f"Labels: a numeric target on {shape['labelled']:,} nodes. If they are classes, add --task classes")
    elif shape["labelled"]:
        yield (f"Labels: {shape['classes']:,} classes on {shape['labelled']:,} nodes{several}")
    else:
        yield ("Labels: none")


def graph_summary(manifest: Result, place: str) -> list[str]:
    """The lines that describe the store at a place."""
    return list(_lines(manifest, place))
