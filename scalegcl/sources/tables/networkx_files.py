"""GraphML, GML, GEXF, Pajek and node-link JSON, which NetworkX parses."""

import io
import json
import re
from typing import Any
from xml.etree import ElementTree

from scalegcl.base.errors import InputError
from scalegcl.sources.tables.streams import decoded
from scalegcl.storage.location import Location

FORMATS = {"graphml": "GraphML", "gml": "GML", "gexf": "GEXF", "pajek": "Pajek", "json": "node-link JSON"}
_DRAWING = "id", "x", "y", "z", "shape"  # what Pajek says of a node's picture


def _tidied_xml(data: bytes) -> io.BytesIO:
    """XML allows blanks around a value, and NetworkX does not."""
    tree = ElementTree.parse(io.BytesIO(data))
    for element in tree.iter():
        element.text = element.text and element.text.strip()
    return io.BytesIO(ElementTree.tostring(tree.getroot()))


def _with_defaults(graph: Any) -> Any:
    """NetworkX reads the attributes' defaults, and leaves it to us to apply them."""
    for key, rows in (("node_default", graph.nodes(data=True)), ("edge_default", graph.edges(data=True))):
        for *_, values in rows:
            values.update(graph.graph.get(key, {}) | values)
    return graph


def _without(graph: Any, names: tuple[str, ...]) -> Any:
    for _, values in graph.nodes(data=True):
        for name in names:
            values.pop(name, None)
    return graph


def _graphml(file: Location, data: bytes) -> Any:
    import networkx

    if len(re.findall(rb"<graph[\s>]", data)) > 1:
        raise InputError(f"{file} holds several graphs, or nested ones. Save one flat graph.")
    return _with_defaults(networkx.read_graphml(_tidied_xml(data)))


def _gexf(file: Location, data: bytes) -> Any:
    import networkx

    graph = _with_defaults(networkx.read_gexf(_tidied_xml(data)))
    for *_, values in graph.edges(data=True):
        values.pop("id", None)
    return _without(graph, ("label", "viz"))  # They are for drawing it.


def _gml(file: Location, data: bytes) -> Any:
    import networkx

    text = decoded(file, data)
    if not re.search(r"\bmultigraph\s+1", text):  # GML allows an edge twice, and NetworkX only if it is told so.
        text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", re.sub(r"\bmultigraph\s+0", "", text), count=1)
    graph = networkx.parse_gml(text.splitlines(), label=None)
    labels = networkx.get_node_attributes(graph, "label")
    # A GML id is only a number within the file, and a node's name is its label.
    if len(set(map(str, labels.values()))) == len(graph):
        return _without(networkx.relabel_nodes(graph, labels), ("label",))
    return graph


def _pajek(file: Location, data: bytes) -> Any:
    import networkx

    lines = [line.strip() for line in decoded(file, data).splitlines() if line.strip() and line.lstrip()[0] != "%"]
    start = next(number for number, line in enumerate(lines) if line.lower().startswith("*vertices"))
    count = int(lines[start].split()[1])
    if any(re.match(r"(?i)\*(edges|arcs)list", line) for line in lines):
        raise InputError(f"{file} is a Pajek file with lists of neighbours. Save it with *Edges or *Arcs.")
    if any(line[0] == "*" for line in lines[start + 1 :][:count]):
        raise InputError(
            f"{file} is a Pajek file that does not list its vertices. Save it with them, or as an edge list."
        )
    lines[start] = f"*vertices {count}"
    graph = networkx.parse_pajek(lines)
    if len(graph) != count:
        raise InputError(f"{file} is a Pajek file whose {count:,} vertices do not have distinct labels. Make them so.")
    return _without(graph, _DRAWING)


def _node_link(file: Location, data: bytes) -> Any:
    import networkx

    tree = json.loads(decoded(file, data))
    key = "links" if "links" in tree else "edges"
    if not all(isinstance(tree.get(each), list) for each in ("nodes", key)):
        raise InputError(
            f"{file} is JSON, but neither node-link JSON with the lists nodes and links, nor a list of objects. "
            "Save it as JSON Lines, with an object for each edge."
        )
    return networkx.node_link_graph(tree | {"multigraph": True}, edges=key)


def parse(file: Location, kind: str, data: bytes) -> Any:
    """The NetworkX graph of a file in one of the FORMATS."""
    return {"graphml": _graphml, "gml": _gml, "gexf": _gexf, "pajek": _pajek, "json": _node_link}[kind](file, data)
