"""Haystack's documents as memories. Their embeddings and blobs are kept, but not searched."""

import base64
import struct
from typing import Any

from haystack import Document
from haystack.dataclasses import ByteStream, SparseEmbedding

from scopefuse.client.encoding import encoded
from scopefuse.client.errors import invalid_argument
from scopefuse.client.memories import Hit, Memory
from scopefuse.integrations.documents.conversion import PlainDocument, as_document, as_memory

METADATA_BYTES = 2**20


def memory_of(document: Document, place: str) -> dict[str, Any]:
    attachments: dict[str, Any] = {}
    if (embedding := document.embedding) is not None:  # packed, it takes half the room of JSON's digits
        attachments["embedding"] = base64.b64encode(struct.pack(f"<{len(embedding)}d", *embedding)).decode()
    if document.sparse_embedding is not None:
        attachments["sparse_embedding"] = document.sparse_embedding.to_dict()
    if document.blob is not None:
        attachments["blob"] = vars(document.blob) | {"data": base64.b64encode(document.blob.data).decode()}
    if (size := len(encoded(attachments, place))) > METADATA_BYTES:
        reason = f"its {' and '.join(attachments)} would take {size:,} bytes of metadata, which holds 1 MiB"
        raise invalid_argument(place, reason)
    return as_memory(PlainDocument(document.id, document.content, document.meta, attachments), place)


def document_of(memory: Memory) -> Document:
    id_, content, meta, attachments = as_document(memory)
    embedding, sparse, blob = map(attachments.get, ("embedding", "sparse_embedding", "blob"))
    return Document(
        id=id_,
        content=content,
        meta=meta,
        score=memory.score if isinstance(memory, Hit) else None,
        embedding=None
        if embedding is None
        else [n for (n,) in struct.iter_unpack("<d", base64.b64decode(embedding))],
        sparse_embedding=sparse and SparseEmbedding.from_dict(sparse),
        blob=blob and ByteStream(**blob | {"data": base64.b64decode(blob["data"])}),
    )
