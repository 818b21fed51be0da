"""How real services differ from the plain mock. Each is a `Faults.service`: it gets a request and the usual answer."""

import threading


def texts_of(body):
    return body.get("input") or [body["query"] + document for document in body["documents"]]


def gemini(body, usual):
    """Protobuf's JSON leaves out a field that is 0."""
    for item in usual.get("data") or usual["results"]:
        if item["index"] == 0:
            del item["index"]
    return 200, usual


def llama_cpp(body, usual):
    """With its default physical batch of 512 tokens, and a word for a token."""
    if (tokens := max(len(text.split()) for text in texts_of(body))) > 512:
        message = f"input ({tokens} tokens) is too large to process. increase the physical batch size"
        return 500, {"error": {"code": 500, "message": message, "type": "server_error"}}
    return None


def ollama_with_nan(body, usual):
    """Go cannot write the NaN that a model computes for some texts."""
    if any("poison" in text for text in texts_of(body)):
        return 500, {"error": {"message": "failed to encode response: json: unsupported value: NaN"}}
    return None


def tei(body, usual):
    if len(body["input"]) > 32:
        message = f"batch size {len(body['input'])} > maximum allowed batch size 32"
        return 413, {"message": message, "code": 413, "type": "Validation"}
    return None


def openai_with_a_small_allowance(body, usual):
    if len(body["input"]) > 2:
        message = "Request too large for mock on tokens per min (TPM): Limit 4, Requested 9."
        return 429, {"error": {"message": message, "type": "tokens", "code": "rate_limit_exceeded"}}
    return None


def always(status, error):
    return lambda body, usual: (status, {"error": error})


GEMINI_WRONG_KEY = always(400, {"message": "API key not valid.", "status": "INVALID_ARGUMENT"})
VLLM_WRONG_DIMENSIONS = always(400, {"message": 'Model "mock" does not support matryoshka representation'})
WRONG_MODEL = always(400, {"message": "invalid model ID", "type": "invalid_request_error"})
OPENAI_OUT_OF_CREDIT = always(429, {"type": "insufficient_quota", "code": "insufficient_quota"})
LLAMA_CPP_FOR_CHAT = always(501, {"message": "This server does not support embeddings."})


def allowance(requests, refusals):
    """Answers so many requests, refuses so many with 429, and so on."""
    lock, count = threading.Lock(), -1

    def service(body, usual):
        nonlocal count
        with lock:
            count += 1
            if count % (requests + refusals) >= requests:
                return 429, {"error": {"status": "RESOURCE_EXHAUSTED"}}
        return None

    return service
