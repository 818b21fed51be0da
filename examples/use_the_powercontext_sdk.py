"""PowerContext's SDK, unchanged, against scopefuse.

Install `powercontext[client]==1.4.1`, start `scopefuse serve`, then: python examples/use_the_powercontext_sdk.py [URL]
"""

import asyncio
import sys

from powercontext.client import PowerContextClient
from powercontext.http import CreateScopeRequest, RememberMemoryRequest, SearchMemoryRequest


async def main(url: str = "http://127.0.0.1:8000") -> None:
    async with PowerContextClient(url) as client:
        scope = await client.create_scope(
            CreateScopeRequest(
                title="Example", summary="Notes of the billing team.", idempotency_key="sdk-example"
            )
        )
        for text in ("Invoices close on the 3rd of each month.", "The office plants are watered on Mondays."):
            await client.remember_memory(
                RememberMemoryRequest(scope_id=scope.scope_id, kind="fact", text=text)
            )
        found = await client.search_memory(
            SearchMemoryRequest(scope_id=scope.scope_id, query="when is the bill due")
        )
        print(found.hits[0].memory.text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
