import dataclasses
import itertools
from datetime import UTC, datetime

import pytest
from haystack import Document, Pipeline
from haystack.components.builders import PromptBuilder
from haystack.components.preprocessors import DocumentSplitter
from haystack.components.retrievers import SentenceWindowRetriever
from haystack.components.writers import DocumentWriter
from haystack.dataclasses import ByteStream, SparseEmbedding
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy
from haystack.errors import FilterError
from haystack.testing import document_store as suite
from haystack.testing import document_store_async as async_suite
from haystack.utils.filters import document_matches_filter

from schemas.api.keys import CreateKey
from scopefuse import AccessError, Client, InvalidRequestError
from scopefuse.integrations.haystack import ScopefuseDocumentStore, ScopefuseRetriever
from tests.scopefuse.integrations.support import OnTheCluster, run_example
from tests.support import on_a_port

OUR_MODULES = ["scopefuse.integrations.haystack"]


@pytest.fixture
def store(client, scope):
    return ScopefuseDocumentStore(client, scope)


class TestDocumentStore(
    suite.DocumentStoreBaseExtendedTests,
    suite.CountDocumentsByFilterTest,
    suite.CountUniqueMetadataByFilterTest,
    suite.GetMetadataFieldsInfoTest,
    suite.GetMetadataFieldMinMaxTest,
    suite.GetMetadataFieldUniqueValuesTest,
):
    @pytest.fixture
    def document_store(self, store):
        return store

    def test_write_documents(self, document_store):
        """The suite leaves the default policy, and so this test, to each store."""
        first = Document(id="1", content="first")
        assert document_store.write_documents([first]) == 1
        with pytest.raises(DuplicateDocumentError, match="'1'"):
            document_store.write_documents(
                [Document(id="2", content="new"), Document(id="1", content="other")]
            )
        assert document_store.filter_documents() == [first]


class TestDocumentStoreAsyncOnTheCluster(
    OnTheCluster,
    async_suite.CountDocumentsAsyncTest,
    async_suite.WriteDocumentsAsyncTest,
    async_suite.FilterDocumentsAsyncTest,
    async_suite.DeleteDocumentsAsyncTest,
    async_suite.DeleteAllAsyncTest,
    async_suite.DeleteByFilterAsyncTest,
    async_suite.UpdateByFilterAsyncTest,
    async_suite.CountDocumentsByFilterAsyncTest,
    async_suite.CountUniqueMetadataByFilterAsyncTest,
    async_suite.GetMetadataFieldsInfoAsyncTest,
    async_suite.GetMetadataFieldMinMaxAsyncTest,
    async_suite.GetMetadataFieldUniqueValuesAsyncTest,
):
    @pytest.fixture
    def document_store(self, async_client, scope):
        return ScopefuseDocumentStore(async_client, scope)

    async def test_write_documents_async(self, document_store):
        document = Document(content="first")
        assert await document_store.write_documents_async([document]) == 1
        with pytest.raises(DuplicateDocumentError):
            await document_store.write_documents_async([document])


class TestDocumentStoreOnTheCluster(OnTheCluster, TestDocumentStore):
    pass


def ids(documents):
    return [document.id for document in documents]


def having(field, operator, value):
    return {"field": field, "operator": operator, "value": value}


def test_documents_come_back_as_they_were_written(store):
    contents = [None, "", " \n", "…", "  padded\n\n", "cafe\u0301 \u2126 ", "nul\0", "苹果"]
    documents = [Document(id=f"../{n} 例?%'\"\\\n", content=content) for n, content in enumerate(contents)]
    metas = [
        {
            "author": "Ada",
            "thread": "t",
            "position": 0,
            "time": "2026-03-04",
            "kind": "note",
            "tags": ["b", "a"],
        },
        {"author": ["Ada", "Bob"], "thread": 7, "position": -1, "time": 45, "kind": "", "tags": ["a", "A"]},
        {"author": None, "tags": [], "a.b": {"": [1.0, None, 2**63]}, "id": 1, "content": "x", "self": 1},
    ]
    documents += [Document(content="text", meta=meta) for meta in metas]
    documents += [
        Document(content="dense", embedding=[0.0, 1 / 3] * 2048),
        Document(content="sparse", sparse_embedding=SparseEmbedding([3], [0.5])),
        Document(blob=ByteStream(b"\0\xff", mime_type="image/png")),
    ]
    store.write_documents(documents)
    assert store.filter_documents() == documents
    with pytest.raises(InvalidRequestError, match=r"documents\.0: its blob would take"):
        store.write_documents([Document(blob=ByteStream(b"\xff" * 900_000))])


def test_a_text_edited_by_the_client_is_not_restored_to_the_old_one(client, scope, store):
    store.write_documents([Document(id="1", content="cafe\u0301"), Document(id="2")])
    client.update(scope, ids=["1", "2"], text="tea")
    assert [document.content for document in store.filter_documents()] == ["tea", "tea"]


def test_a_memorys_fields_are_metadata_both_ways(client, scope, store, conversation):
    client.update(scope, "peanuts", kind="fact", tags=["food"])
    (document,) = store.filter_documents(having("id", "==", "peanuts"))
    fields = {"kind": "fact", "tags": ["food"], "thread": "trip", "position": 0, "author": "Mei"}
    assert document.meta == fields | {"time": "2026-03-04T09:30:00+08:00"}

    store.write_documents([dataclasses.replace(document, id="copy")])
    copy = vars(client.get(scope, "copy"))
    assert copy.items() >= {"time": datetime(2026, 3, 4, 1, 30, tzinfo=UTC), "author": "Mei"}.items()
    assert {name: copy[name] for name in fields} == fields

    store.update_by_filter(having("id", "==", "copy"), {"author": "Bob", "thread": None, "tags": None})
    changed = client.get(scope, "copy")
    assert (changed.author, changed.thread, changed.tags, changed.position) == ("Bob", None, [], 0)

    store.write_documents([bare := Document(id="peanuts", content="bare")], DuplicatePolicy.OVERWRITE)
    assert store.filter_documents(having("id", "==", "peanuts")) == [bare]


def test_filters_agree_with_haystacks_own_on_what_documents_show(client, scope, store, conversation):
    dates = ["2026-03-04", "2026-03-04T09:30:00+08:00", "2026-03-04 02:00:00Z", "2026-03-04T01:30:00Z"]
    store.write_documents(
        [Document(content="dated", meta={"time": date, "due": {"on": date}}) for date in dates]
        + [Document(content="other", meta={"author": 7, "kind": "note", "position": 1.5})]
    )
    client.add(scope, "both", author="Mei", kind="fact", metadata={"author": "Ada"})
    documents = store.filter_documents()
    instants = ["2026-03-04T01:30:00+00:00", datetime(2026, 3, 4, 2, tzinfo=UTC)]
    filters = [
        *itertools.product(["meta.time", "meta.due.on"], ["==", "!=", ">", "<="], [*instants, None]),
        *itertools.product(["meta.author", "kind"], ["==", "!="], ["Mei", "Ada", "note", "fact", 7, None]),
        *itertools.product(["meta.position"], [">=", "<"], [1, 1.5]),
        *itertools.product(["meta.time", "id"], ["in", "not in"], [[], [instants[0], "seat", None]]),
    ]
    filters = [having(*parts) for parts in filters]
    parts = [[], filters[:1], filters[8:10], [{"operator": "AND", "conditions": []}, filters[0]]]
    filters += [{"operator": name, "conditions": some} for name in ("AND", "OR", "NOT") for some in parts]
    for each in filters:
        expected = [document for document in documents if document_matches_filter(each, document)]
        assert ids(store.filter_documents(each)) == ids(expected), each


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        (having("content", "==", "x"), "not by content"),
        (having("meta.a", "~", "x"), "not one of =="),
        (having("meta.a", "==", {"b": 1}), "must be a text"),
        ({"operator": "OR", "conditions": [having("meta.a", "==", 1)] * 300}, "256"),
        ({"operator": "AND", "conditions": []}, "must not be empty"),
        ({}, "must not be empty"),
    ],
)
def test_a_filter_that_cannot_be_applied_deletes_nothing(store, filters, said):
    store.write_documents([Document(content="x")])
    with pytest.raises(FilterError, match=said):
        store.delete_by_filter(filters)
    assert store.count_documents() == 1


def test_each_policy_holds_for_an_id_repeated_in_one_call(store):
    twice = [Document(id="1", content="first"), Document(id="1", content="last")]
    with pytest.raises(DuplicateDocumentError):
        store.write_documents(twice)
    assert (store.write_documents(twice, DuplicatePolicy.SKIP), store.filter_documents()) == (1, twice[:1])
    assert (store.write_documents(twice, DuplicatePolicy.OVERWRITE), store.filter_documents()) == (
        2,
        twice[1:],
    )


def test_many_documents_keep_their_order(tmp_path):
    with on_a_port(tmp_path) as api, Client(api.url) as client:
        store = ScopefuseDocumentStore(client, "s")
        documents = [Document(content="apples", meta={"n": n}) for n in range(1100)]
        store.write_documents(documents[:50])
        assert store.write_documents(documents, DuplicatePolicy.SKIP) == 1050
        assert store.filter_documents() == documents
        assert store.get_metadata_field_min_max("n") == {"min": 0, "max": 1099}


async def test_pipelines_index_and_answer_either_way(either_client, scope):
    store = ScopefuseDocumentStore(either_client, scope)
    text = (
        "Flights are booked by Ada.\nInvoices close on the 25th.\nLunch is at noon.\nThe office has a cat.\n"
    )
    indexing = Pipeline()
    indexing.add_component("split", DocumentSplitter(split_by="line", split_length=1))
    indexing.add_component("write", DocumentWriter(store))
    indexing.connect("split", "write")
    assert indexing.run({"documents": [Document(content=text)]}) == {"write": {"documents_written": 4}}

    asking = Pipeline()
    asking.add_component("find", ScopefuseRetriever(store, top_k=1))
    asking.add_component("widen", SentenceWindowRetriever(store, window_size=1))
    asking.add_component("prompt", PromptBuilder("{{ context_windows[0] }}", required_variables="*"))
    asking.connect("find", "widen")
    asking.connect("widen.context_windows", "prompt")
    question = {"query": "What is the deadline for bills?"}
    for answer in (asking.run(question), await asking.run_async(question)):
        assert answer["prompt"]["prompt"] == text.removesuffix("The office has a cat.\n")


def test_the_retriever_passes_on_scores_and_merges_filters(client, scope, store, conversation):
    retriever = ScopefuseRetriever(store, having("meta.author", "==", "Mei"), filter_policy="merge")
    hits = client.search(scope, "aisle seat", where={"author": "Mei"}, fill=True)
    found = retriever.run("aisle seat")["documents"]
    assert [(each.id, each.score) for each in found] == [(hit.id, hit.score) for hit in hits]
    assert ids(retriever.run("aisle seat", having("meta.position", "<", 2))["documents"]) == ["peanuts"]


def test_a_saved_pipeline_holds_no_key_and_reads_it_from_the_environment(tmp_path, monkeypatch):
    with on_a_port(tmp_path, auth=True) as api:
        own, other = (api.engine.keyring.create(CreateKey(write=True, scopes=[s])).token for s in "st")
        store = ScopefuseDocumentStore(Client(api.url, token=own), "s", token_variable="MEMORY_KEY")
        pipeline = Pipeline()
        pipeline.add_component("write", DocumentWriter(store, DuplicatePolicy.SKIP))
        pipeline.add_component("find", ScopefuseRetriever(store, having("meta.n", "==", 1), 3, fill=False))
        saved = pipeline.dumps()
        assert own not in saved
        with pytest.raises(Exception, match="MEMORY_KEY"):
            Pipeline.loads(saved, allowed_modules=OUR_MODULES)

        monkeypatch.setenv("MEMORY_KEY", own)
        loaded = Pipeline.loads(saved, allowed_modules=OUR_MODULES)
        assert loaded.dumps() == saved
        loaded.get_component("write").run(
            [Document(id=str(n), content="apples", meta={"n": n}) for n in (1, 2)]
        )
        assert ids(loaded.get_component("find").run("apples")["documents"]) == ["1"]

        monkeypatch.setenv("MEMORY_KEY", other)
        refused = ScopefuseDocumentStore.from_dict(store.to_dict())
        for call in (refused.count_documents, refused.filter_documents, refused.delete_all_documents):
            with pytest.raises(AccessError):
                call()


def test_a_password_in_the_url_is_not_saved():
    saved = ScopefuseDocumentStore(Client("http://ada:secret@127.0.0.1:8000"), "s").to_dict()
    assert (saved["init_parameters"]["url"], saved["init_parameters"]["token"]) == (
        "http://127.0.0.1:8000",
        None,
    )


@pytest.mark.slow
def test_the_example_runs(url):
    assert "25th" in run_example("haystack_pipeline", url)
