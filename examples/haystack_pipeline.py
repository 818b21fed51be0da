"""A Haystack pipeline that puts the best documents of a scope into a prompt.

Start `scopefuse serve`, then: python examples/haystack_pipeline.py [URL]
"""

import sys

from haystack import Document, Pipeline
from haystack.components.builders import PromptBuilder
from haystack.document_stores.types import DuplicatePolicy

from scopefuse import Client
from scopefuse.integrations.haystack import ScopefuseDocumentStore, ScopefuseRetriever

DOCUMENTS = [
    Document(content="Invoices close on the 20th.", meta={"year": 2024}),
    Document(content="Invoices close on the 25th.", meta={"year": 2026}),
    Document(content="Flights over six hours may be booked in business class.", meta={"year": 2026}),
]
TEMPLATE = "{% for document in documents %}Context: {{ document.content }}\n{% endfor %}Question: {{ query }}"


def main(url: str = "http://127.0.0.1:8000") -> None:
    with Client(url) as client:
        store = ScopefuseDocumentStore(client, "example-haystack")
        store.write_documents(DOCUMENTS, DuplicatePolicy.OVERWRITE)

        current = {"field": "meta.year", "operator": ">=", "value": 2026}
        pipeline = Pipeline()
        pipeline.add_component("retriever", ScopefuseRetriever(store, filters=current, top_k=1))
        pipeline.add_component("builder", PromptBuilder(TEMPLATE, required_variables="*"))
        pipeline.connect("retriever", "builder")  # your generator would come next
        print(pipeline.run({"query": "What is the deadline for bills?"})["builder"]["prompt"])


if __name__ == "__main__":
    main(*sys.argv[1:])
