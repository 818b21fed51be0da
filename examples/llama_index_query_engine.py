"""A LlamaIndex query engine over the memories of a scope.

Start `scopefuse serve`, then: python examples/llama_index_query_engine.py [URL]
"""

import sys

from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine

from scopefuse import Client
from scopefuse.integrations.llama_index import ScopefuseRetriever

SCOPE = "example-llama-index"


def main(url: str = "http://127.0.0.1:8000") -> None:
    with Client(url) as client:
        client.add(SCOPE, "I am allergic to peanuts, so no satay.", id="food", author="Mei")
        client.add(SCOPE, "An aisle seat, please.", id="seat", author="Mei")

        retriever = ScopefuseRetriever(client, SCOPE, similarity_top_k=1)
        # MockLLM needs no key, and answers with the prompt that your model would get.
        engine = RetrieverQueryEngine.from_args(retriever, llm=MockLLM())
        print(engine.query("Which food must Mei avoid?"))


if __name__ == "__main__":
    main(*sys.argv[1:])
