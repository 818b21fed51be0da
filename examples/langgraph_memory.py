"""A LangGraph graph that remembers what each user tells it, and recalls it when asked. It needs no language model.

Start `scopefuse serve`, then: python examples/langgraph_memory.py [URL]
"""

import sys
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from scopefuse import Client
from scopefuse.integrations.langgraph import ScopefuseStore


class Turn(TypedDict, total=False):
    user: str
    message: str
    reply: str


def respond(turn: Turn, runtime: Runtime) -> Turn:
    namespace, message = ("example-memories", turn["user"]), turn["message"]  # each user gets a scope
    if not message.endswith("?"):
        runtime.store.put(namespace, key=message, value={"text": message})
        return {"reply": "Noted."}
    # An agent would put these into its model's prompt.
    memories = runtime.store.search(namespace, query=message, limit=1)
    return {"reply": f"You told me: {memories[0].value['text']}" if memories else "You have told me nothing."}


def main(url: str = "http://127.0.0.1:8000") -> None:
    with Client(url) as client:
        builder = StateGraph(Turn).add_node(respond).add_edge(START, "respond")
        graph = builder.compile(store=ScopefuseStore(client))
        for user, message in [
            ("mei", "I am allergic to peanuts."),
            ("mei", "I always book an aisle seat."),
            ("mei", "Which food must I avoid?"),
            ("omar", "Which food must I avoid?"),
        ]:
            print(f"{user}: {message}\n  {graph.invoke({'user': user, 'message': message})['reply']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
