"""What the replicas and the proxy agree on about a request's head. It imports nothing, since the proxy loads it."""

MAX_HEAD_BYTES = 64 * 2**10
MAX_HEAD_FIELDS = 200  # headers, and parameters in the URL
REQUEST_ID_HEADER = "x-powercontext-request-id"
