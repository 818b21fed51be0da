"""What cosine a model gives to texts that have nothing in common: about 0 for MiniLM, and 0.7 for e5."""

import asyncio

from cluster.models.embedders.base import Embedder
from cluster.models.embedding import well_formed
from retrieval.analysis.latin import is_mostly_latin
from retrieval.analysis.variants.languages import latin_language_of

OTHER_SCRIPT = "other"
HIGHEST = 0.95  # a model that tells nothing apart would leave no room above

# Questions, and statements that answer none of them. An English model finds all German texts somewhat alike.
_UNRELATED = {
    "english": (
        ["How tall is the lighthouse?", "Who repaired the violin?", "When do walruses migrate?"],
        ["The invoice was paid twice.", "Knead the dough until it is smooth.", "Our team lost the final."],
    ),
    "german": (
        ["Wie hoch ist der Leuchtturm?", "Wer hat die Geige repariert?"],
        ["Die Rechnung wurde doppelt bezahlt.", "Unsere Mannschaft hat das Finale verloren."],
    ),
    "french": (
        ["Quelle est la hauteur du phare ?", "Qui a réparé le violon ?"],
        ["La facture a été payée deux fois.", "Notre équipe a perdu la finale."],
    ),
    "spanish": (
        ["¿Qué altura tiene el faro?", "¿Quién reparó el violín?"],
        ["La factura se pagó dos veces.", "Nuestro equipo perdió la final."],
    ),
    OTHER_SCRIPT: (
        ["灯塔有多高？", "谁修好了小提琴？", "海象什么时候迁徙？"],
        ["这张发票付了两次。", "把面团揉到光滑为止。", "我们队输掉了决赛。"],
    ),
}


class UnrelatedCosines:
    """Asks the model at first need, so that an endpoint may be down when the server starts."""

    def __init__(self, model: Embedder) -> None:
        self._model = model
        self._by_language: dict[str, float] = {}
        self._measuring = asyncio.Lock()

    async def like(self, query: str) -> float:
        language = latin_language_of(query) if is_mostly_latin(query) else OTHER_SCRIPT
        if language not in self._by_language:
            async with self._measuring:
                if language not in self._by_language:
                    self._by_language[language] = await self._measure(*_UNRELATED[language])
        return self._by_language[language]

    async def _measure(self, questions: list[str], statements: list[str]) -> float:
        asked = well_formed(await self._model.embed(questions, "query"))
        stated = well_formed(await self._model.embed(statements, "passage"))
        return min(HIGHEST, max(0.0, float((asked @ stated.T).mean())))
