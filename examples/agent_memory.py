"""An agent's memory: store each turn with its context, and recall what bears on a new question.

Start `scopefuse serve`, then: python examples/agent_memory.py [URL]
"""

import sys

from scopefuse import Client

SCOPE = "example-assistant"  # one scope for each user keeps their memories apart
CONVERSATION = [
    ("Assistant", "Is there anything I should know before I book the restaurant?"),
    ("Mei", "I am allergic to peanuts, so no satay."),
    ("Assistant", "Noted. And for the flight?"),
    ("Mei", "An aisle seat, please."),
]


def main(url: str = "http://127.0.0.1:8000") -> None:
    with Client(url) as client:
        for position, (author, text) in enumerate(CONVERSATION):
            # With an id of your own, storing a turn again adds nothing.
            client.add(SCOPE, text, id=f"trip-{position}", thread="trip", position=position, author=author)

        # The turn before an answer speaks for it, and the author that a question names is favoured.
        for question in ("What does Mei want on the flight?", "Which food must Mei avoid?"):
            (best,) = client.search(SCOPE, question, limit=1)
            print(f"{question}\n  {best.author}: {best.text}")


if __name__ == "__main__":
    main(*sys.argv[1:])
