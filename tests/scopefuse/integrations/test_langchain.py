import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnablePassthrough
from langchain_tests.integration_tests import RetrieversIntegrationTests, VectorStoreIntegrationTests

from schemas.api.keys import CreateKey
from scopefuse import AccessError, Client, InvalidRequestError, UnavailableError
from scopefuse.integrations.langchain import ScopefuseRetriever, ScopefuseVectorStore
from tests.scopefuse.integrations.support import OnTheCluster, run_example
from tests.support import free_port, on_a_port


class TestVectorStore(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, client, scope):
        return ScopefuseVectorStore(client, scope)


class TestRetriever(RetrieversIntegrationTests):
    retriever_constructor = ScopefuseRetriever
    retriever_query_example = "Which food must Mei avoid?"

    @pytest.fixture(autouse=True)
    def _stored(self, client, scope, conversation):
        self._arguments = {"client": client, "scope": scope}

    @property
    def retriever_constructor_params(self):
        return self._arguments


class TestVectorStoreOnTheCluster(OnTheCluster, TestVectorStore):
    @pytest.fixture
    def vectorstore(self, async_client, scope):
        return ScopefuseVectorStore(async_client, scope)


class TestRetrieverOnTheCluster(OnTheCluster, TestRetriever):
    pass


@pytest.fixture
def store(client, scope):
    return ScopefuseVectorStore(client, scope)


def ids(documents):
    return [document.id for document in documents]


async def test_a_chain_answers_from_memories_either_way(either_client, scope, conversation):
    def quoted(documents):
        return "\n".join(f"{each.metadata['author']}: {each.page_content}" for each in documents)

    retriever = ScopefuseRetriever(either_client, scope, k=1)
    prompt = ChatPromptTemplate.from_template("{context}\n{question}")
    inputs = {"context": retriever | quoted, "question": RunnablePassthrough()}
    chain = inputs | prompt | ParrotFakeChatModel() | StrOutputParser()
    question = "Which food must Mei avoid?"
    said = f"Mei: I am allergic to peanuts, so no satay.\n{question}"
    assert (chain.invoke(question), await chain.ainvoke(question)) == (said, said)


def test_scores_are_the_servers(client, scope, store, conversation):
    expected = [(hit.id, hit.score) for hit in client.search(scope, "aisle seat", limit=4, fill=True)]
    for search in (store.similarity_search_with_score, store.similarity_search_with_relevance_scores):
        assert [(document.id, score) for document, score in search("aisle seat")] == expected
    retrieved = ScopefuseRetriever(client, scope).invoke("aisle seat")
    assert [(document.id, document.metadata["score"]) for document in retrieved] == expected
    threshold = {"score_threshold": expected[0][1]}
    best = store.as_retriever(search_type="similarity_score_threshold", search_kwargs=threshold)
    assert ids(best.invoke("aisle seat")) == ["seat"]


def test_documents_that_nothing_ranks_still_fill_a_search(client, scope, store):
    texts = {"cat": "I like cats.", "rent": "房租每月四千二。", "rain": "今天下雨。", "sofa": "Кошка спит."}
    store.add_texts(texts.values(), [{"n": n} for n in range(4)], ids=list(texts))
    client.add(other := f"{scope} too", "老王不吃香菜。", id="cat")
    scored = store.similarity_search_with_score("pets", k=3)
    assert (scored[0][0].id, [score > 0 for _, score in scored]) == ("cat", [True, False, False])
    assert ids(store.similarity_search("pets", filter={"n": 1})) == ["rent"]
    assert sorted(ids(store.similarity_search("pets", k=9, also=[other]))) == sorted([*texts, "cat"])
    for narrowing in ({"fill": False}, {"min_score": 0.01}, {"max_chars": 12}):
        assert ids(store.similarity_search("cats", **narrowing)) == ["cat"]


def test_a_time_at_the_end_of_the_calendar_is_kept_as_text(store):
    never = {"time": "0001-01-01T00:00:00+01:00"}  # as .NET writes a date that was never set
    store.add_texts(["Undated."], [never])
    assert [document.metadata for document in store.similarity_search("undated", filter=never)] == [never]


def test_a_retriever_takes_options_when_made_and_when_called(client, scope, conversation):
    retriever = ScopefuseRetriever(client=client, scope=scope, fill=False, filter={"author": "Mei"})
    assert retriever.invoke("quantum chromodynamics") == []
    assert sorted(ids(retriever.invoke("quantum chromodynamics", fill=True))) == ["peanuts", "seat"]
    assert ids(retriever.invoke("invoices", filter={"year": 2026})) == ["invoices"]
    by_tenant = retriever.configurable_fields(scope=ConfigurableField(id="tenant"))
    for tenant, query, expected in [
        (scope, "aisle", ["seat", "peanuts"]),
        (scope, "quantum", []),
        ("new", "aisle", []),
    ]:
        assert ids(by_tenant.invoke(query, {"configurable": {"tenant": tenant}})) == expected
    with pytest.raises(InvalidRequestError, match="top_k: is not one of"):
        ScopefuseRetriever(client, scope, top_k=3)


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({}, "invoices peanuts question seat"),
        ({"author": "Mei", "position": {"$gt": 0, "$lt": 9}}, "seat"),
        ({"time": {"$lt": "2026-03-04T02:30:00Z"}}, "peanuts question"),
        ({"$or": [{"metadata.year": {"$gte": 2026}}, {"author": "Assistant"}]}, "invoices question"),
        ({"$not": {"thread": {"$exists": True}}}, "invoices"),
        ({"$or": []}, ""),
    ],
)
def test_a_filter_tests_the_metadata_that_documents_show(store, conversation, filter, expected):
    assert sorted(ids(store.similarity_search("anything", filter=filter))) == expected.split()


def test_a_deletion_needs_ids_or_a_filter(client, scope, store, conversation):
    for slip in ({}, {"filter": {}}, {"filter": {"$and": []}}, {"ids": "seat"}):
        with pytest.raises(InvalidRequestError, match="ids"):
            store.delete(**slip)
    store.delete([])
    store.delete(["invoices", "seat"], filter={"author": "Mei"})
    store.delete(filter={"author": "Assistant"})
    assert ids(client.list(scope, order="id")) == ["invoices", "peanuts"]


def test_bad_input_is_named_and_stores_nothing(client, scope, store):
    for call, parameter in [
        (lambda: store.add_texts(["a", "b"], ids=["1"]), "ids"),
        (lambda: store.add_texts(["a", "b"], [{}]), "metadatas"),
        (lambda: store.add_texts(["a"], ["b"]), "documents.0.metadata"),
        (lambda: store.add_texts("ab"), "texts"),
        (lambda: store.add_texts(["a", "b"], ids=["1", 2]), "ids.1"),
        (lambda: store.add_texts(["a", "b"], [{}, {"x": object()}]), "documents.1.metadata"),
        (lambda: store.add_texts(["a"], [{"_scopefuse": 1}]), "documents.0.metadata._scopefuse"),
        (lambda: store.add_texts(["a", "b" * 300_000]), "documents.1.text"),
        (lambda: store.similarity_search("a", k=10_001), "k"),
        (lambda: store.similarity_search("a", k=101, fill=False), "limit"),
        (lambda: store.similarity_search("a", filters={}), "filters"),
        (lambda: store.similarity_search("a", filter=lambda document: True), "filter"),
        (lambda: store.similarity_search("a", filter={"$nor": []}), "filter.$nor"),
        (lambda: store.similarity_search("a", filter={"n": {"$gtee": 1}}), "where.metadata.n.$gtee"),
    ]:
        with pytest.raises(InvalidRequestError) as raised:
            call()
        assert raised.value.parameter == parameter
    assert client.count(scope) == 0


def test_the_last_of_a_repeated_id_wins(store):
    assert store.add_texts(["first", "other", "last"], ids=["a", "b", "a"]) == ["a", "b", "a"]
    assert [each.page_content for each in store.get_by_ids(["b", "missing", "a"])] == ["other", "last"]


def test_langchains_index_keeps_a_scope_in_step(client, scope, store):
    records = InMemoryRecordManager("records")
    for texts, added, deleted in [(["apples", "pears"], 2, 0), (["apples", "plums"], 1, 1)]:
        result = index(list(map(Document, texts)), records, store, cleanup="full", key_encoder="sha256")
        assert (result["num_added"], result["num_deleted"]) == (added, deleted)
        assert sorted(memory.text for memory in client.list(scope)) == texts


async def test_an_embedding_of_ones_own_is_used(client, scope):
    embedding = DeterministicFakeEmbedding(size=8)
    documents = [Document("apples", id="a"), Document("pears", id="p")]
    store = ScopefuseVectorStore.from_documents(documents[:1], embedding, client=client, scope=scope)
    await store.aadd_documents(documents[1:])
    assert store.similarity_search_by_vector(embedding.embed_query("pears"), k=1) == documents[1:]
    assert await store.asimilarity_search("apples", k=1, mode="vector") == documents[:1]


async def test_a_store_is_made_from_documents_without_an_embedding(client, scope):
    store = await ScopefuseVectorStore.afrom_documents(
        [Document("a kitten", id="k")], client=client, scope=scope
    )
    await ScopefuseVectorStore.afrom_texts(["a tax return"], client=client, scope=scope, ids=["t"])
    assert ids(store.similarity_search("cat")) == ["k", "t"]


def test_many_documents_are_stored_found_and_deleted(tmp_path):
    with on_a_port(tmp_path) as api, Client(api.url) as client:
        store = ScopefuseVectorStore(client, "s")
        stored = store.add_texts(f"{'apples' if n % 10 == 0 else 'pears'} {n}" for n in range(1200))
        assert ids(store.get_by_ids(stored)) == stored
        found, scores = zip(*store.similarity_search_with_score("apples", k=250), strict=True)
        assert (len(set(ids(found))), set(ids(found[:120]))) == (250, set(stored[::10]))
        assert min(scores[:120]) > max(scores[120:])
        store.delete(stored[150:])
        assert sorted(ids(store.similarity_search("apples", k=1000))) == sorted(stored[:150])


def test_a_failure_is_never_an_empty_result(tmp_path):
    with on_a_port(tmp_path, auth=True) as api:
        key = api.engine.keyring.create(CreateKey(write=True, scopes=["ada"]))
        for client, error in [
            (Client(api.url, token=key.token), AccessError),
            (Client(f"http://127.0.0.1:{free_port()}", retries=0), UnavailableError),
        ]:
            store = ScopefuseVectorStore(client, "bob")
            for call in (store.similarity_search, ScopefuseRetriever(client, "bob").invoke):
                with pytest.raises(error):
                    call("apples")
            for call in (store.get_by_ids, store.delete):
                with pytest.raises(error):
                    call(["a"])


def test_a_degraded_search_warns(store, conversation):
    with pytest.warns(UserWarning, match="query-script"):
        store.similarity_search("花生过敏")


@pytest.mark.slow
def test_the_example_runs(url):
    assert "aisle seat" in run_example("langchain_chain", url)
