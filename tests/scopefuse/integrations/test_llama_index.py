import pytest
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from scopefuse import Client, InvalidRequestError, UnavailableError
from scopefuse.integrations.llama_index import ScopefuseRetriever
from tests.scopefuse.integrations.support import run_example
from tests.support import free_port


def having(key, operator, value):
    return MetadataFilter(key=key, operator=operator, value=value)


def joined(condition, *filters):
    return MetadataFilters(filters=list(filters), condition=condition)


async def test_a_query_engine_answers_from_memories_either_way(client, either_client, scope, conversation):
    question = "Which food must Mei avoid?"
    (hit,) = client.search(scope, question, limit=1, fill=True)
    engine = RetrieverQueryEngine.from_args(ScopefuseRetriever(either_client, scope, 1), llm=MockLLM())
    for response in (engine.query(question), await engine.aquery(question)):
        # The mock answers with its prompt.
        assert "author: Mei\ntime: 2026-03-04T09:30:00+08:00\n\nI am allergic" in str(response)
        assert [(node.node_id, node.score) for node in response.source_nodes] == [("peanuts", hit.score)]


def test_filters_go_to_the_server(client, scope, conversation):
    client.update(scope, "invoices", tags=["a", "b"], metadata={"dc.title": "Rules"})
    client.update(scope, "seat", tags=["a"])
    mei, late = having("author", "==", "Mei"), having("time", ">=", "2026-03-04T02:00:00Z")
    for filters, expected in [
        (joined("or"), "invoices peanuts question seat"),
        (joined("and", mei, late), "seat"),
        (joined("not", mei, late), "invoices"),
        (joined("or", joined("and", mei, late), having("dc.title", "in", ["Rules"])), "invoices seat"),
        (joined("and", having("tags", "all", ["a", "b"])), "invoices"),
        (joined("and", having("tags", "any", ["a", "b"])), "invoices seat"),
        (joined("and", having("tags", "contains", "b")), "invoices"),
        ({"year": {"$gte": 2026}}, "invoices"),
    ]:
        nodes = ScopefuseRetriever(client, scope, filters=filters).retrieve("anything")
        assert sorted(node.node_id for node in nodes) == expected.split()
    with pytest.raises(InvalidRequestError, match="text_match"):
        ScopefuseRetriever(client, scope, filters=joined("and", having("author", "text_match", "M")))


def test_memories_of_two_scopes_may_share_an_id(client, scope):
    client.add(scope, "Ada wants an aisle seat.", id="seat")
    client.add(team := f"{scope}'s team", "Seats are booked in economy.", id="seat")
    nodes = ScopefuseRetriever(client, scope, also=[team]).retrieve("seat")
    assert {node.node_id for node in nodes} == {"seat", f"{team}/seat"}


def test_a_new_scope_is_empty_but_a_failure_is_not(client, scope):
    assert ScopefuseRetriever(client, scope).retrieve("apples") == []
    with pytest.raises(UnavailableError):
        ScopefuseRetriever(Client(f"http://127.0.0.1:{free_port()}", retries=0), scope).retrieve("apples")


@pytest.mark.slow
def test_the_example_runs(url):
    assert "peanuts" in run_example("llama_index_query_engine", url)
