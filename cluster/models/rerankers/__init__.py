"""Rerankers, loaded as the settings describe them."""

from cluster.models.rerankers.base import Reranker
from schemas.settings.root import Settings


def load_reranker(settings: Settings) -> Reranker | None:
    """None if the settings name no reranker. Contacts no endpoint. Raises `SetupError`."""
    if settings.reranker is None:
        return None
    if settings.reranker.url:
        from cluster.models.rerankers.remote import RemoteReranker

        return RemoteReranker(settings.reranker)
    from cluster.models.rerankers.cross_encoder import CrossEncoderReranker

    return CrossEncoderReranker(settings.reranker.model)
