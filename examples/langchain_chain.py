"""A LangChain chain that puts the best documents of a scope into a prompt.

Start `scopefuse serve`, then: python examples/langchain_chain.py [URL]
"""

import sys

from langchain_core.documents import Document
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnablePassthrough

from scopefuse import Client
from scopefuse.integrations.langchain import ScopefuseRetriever, ScopefuseVectorStore

SCOPE = "example-langchain"
DOCUMENTS = [
    Document("Ada wants an aisle seat.", id="seat", metadata={"topic": "travel"}),
    Document("Ada's passport expires in May.", id="passport", metadata={"topic": "travel"}),
    Document("Ada sits by the window in the office.", id="desk", metadata={"topic": "work"}),
]


def as_text(documents: list[Document]) -> str:
    return "\n".join(document.page_content for document in documents)


def main(url: str = "http://127.0.0.1:8000") -> None:
    with Client(url) as client:
        ScopefuseVectorStore(client, SCOPE).add_documents(DOCUMENTS)

        retriever = ScopefuseRetriever(client, SCOPE, k=1, filter={"topic": "travel"})
        prompt = PromptTemplate.from_template("Context: {context}\nQuestion: {question}")
        chain = {"context": retriever | as_text, "question": RunnablePassthrough()} | prompt  # | your model
        print(chain.invoke("Where does Ada like to sit?").to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
