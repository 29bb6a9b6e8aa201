"""Sorting nodes, for models that runtimes accept although the standard doesn't."""

from graphlib import CycleError, TopologicalSorter

from xrewrite.errors import ModelError
from xrewrite.formats.protobuf.messages import pb


def sort_nodes(graph: pb.GraphProto | pb.FunctionProto) -> set[str]:
    """Put each node after those it reads. Returns the names read from enclosing graphs."""
    writers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    sorter, read = TopologicalSorter[int](), set[str]()
    for index, node in enumerate(graph.node):
        names = set(node.input)
        for attribute in node.attribute:
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                names |= sort_nodes(subgraph)
        sorter.add(index, *sorted(writers[name] for name in names if name in writers))
        read |= names
    try:
        nodes = [graph.node[index].SerializeToString() for index in sorter.static_order()]
    except CycleError as error:
        name = graph.node[error.args[1][0]].output[0]
        raise ModelError(f"the value {name!r} depends on itself") from None
    del graph.node[:]
    graph.node.extend(map(pb.NodeProto.FromString, nodes))
    if isinstance(graph, pb.GraphProto):
        read |= {output.name for output in graph.output}
        read -= {value.name for value in (*graph.input, *graph.initializer)}
    return read - writers.keys()
