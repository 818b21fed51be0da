"""The configuration of each node's HAProxy, which keeps a scope on one fusion replica.

Serve's own can neither hash a scope's id nor answer with our error envelope, and opens status pages to the network.
"""

import json
import zlib
from collections.abc import Iterable, Iterator

from cluster.ray_runtime.direct_ingress import HEALTH_PATH, SECRET_HEADER
from cluster.ray_runtime.ports import is_loopback
from cluster.ray_runtime.proxies import Backend, Proxy, prepare_worker_behind_haproxy
from schemas.errors import ScopefuseError
from serve_app.http.heads import MAX_HEAD_BYTES, MAX_HEAD_FIELDS, REQUEST_ID_HEADER

INGRESS = "fusion"
# Past this many open requests, a scope spreads: over a further point of the ring for every few.
HOT_REQUESTS, REQUESTS_PER_POINT = 16, 4
WEIGHT = 128  # 16 points on the ring for each, which keeps the replicas' shares within a few percent
SERVER_IDS = 2**20 - 1  # HAProxy would give a larger id the points of a smaller one
BUFFER_BYTES = MAX_HEAD_BYTES + 8 * 2**10  # so that a head just over the limit gets the replica's refusal
WAIT_SECONDS = 10  # for a head, and for the start of a body that the proxy needs
ANSWER_SECONDS = 86_400  # the replicas keep the time limits, and keep-alive probes notice a lost node
CHECKS = "check inter 5s fastinter 250ms downinter 250ms fall 2 rise 2 tcp-ut 30s"
# Their requests name the scope in the body.
BODY_ROUTES = ("/v1/atomic-memory/", "/v1/memory/", "/v1/skill/", "/v1/topic-memory/")
# A POST to these changes nothing, so it can be sent again if its replica dies.
READING_ROUTES = (
    "/search",
    "/list",
    "/count",
    "/history",
    "/neighbours",
    "/get",
    "/library",
    "/query",
    "/warm",
)

IS_READ = f"METH_GET || METH_POST {{ path_end {' '.join(READING_ROUTES)} }}"

LATE = "a write may still land; try again"
ERRORS = {
    400: ScopefuseError("invalid_request", "the request is not valid HTTP", status=400),
    408: ScopefuseError("request_timeout", "the request came too slowly; nothing was done"),
    500: ScopefuseError("internal_error", "the proxy failed"),
    502: ScopefuseError("server_overloaded", f"the replica ended before it answered; {LATE}"),
    503: ScopefuseError("server_overloaded", "no fusion replica is running; try again"),
    504: ScopefuseError("server_overloaded", f"the replica did not answer in time; {LATE}"),
}


def prepare_worker() -> None:
    prepare_worker_behind_haproxy(INGRESS, configuration)


def error_pages() -> dict[int, str]:
    """Whole responses, by the status that HAProxy would give. For a head that it cannot read, it keeps its own."""
    pages = {}
    for status, error in ERRORS.items():
        body = json.dumps(error.envelope())
        headers = ["content-type: application/json", f"content-length: {len(body)}"]
        headers.append("retry-after: 1" if error.status == 503 else "connection: close")
        pages[status] = "\r\n".join([f"HTTP/1.1 {error.status} Error", *headers, "", body])
    return pages


def configuration(proxy: Proxy) -> str:
    """Also writes the error pages, beside the admin socket."""
    pages = []
    for status, page in error_pages().items():
        (file := proxy.admin_socket.with_name(f"{status}.http")).write_text(page)
        pages.append(f"errorfile {status} '{file}'")
    second_hop = f"'unix@{proxy.admin_socket.with_name('hop')}'"
    sections = {
        "global": [
            f"stats socket '{proxy.admin_socket}' mode 600 level admin expose-fd listeners",
            "nbthread 1",  # it forwards many times what a node's replicas can answer
            "fd-hard-limit 65536",  # HAProxy sizes its tables by the limit, which a container sets to a billion
            f"tune.bufsize {BUFFER_BYTES}",
            f"tune.http.maxhdr {2 * MAX_HEAD_FIELDS}",
        ],
        "defaults": [*_defaults(proxy), *pages],
        "frontend clients": [*_for_clients(proxy), *_routes(proxy)],
        "backend second_hop": ["option http-server-close", "http-reuse never", f"server newest {second_hop}"],
        "frontend second_hop_entry": [f"bind {second_hop} mode 600", *_routes(proxy)],
    }
    for backend in proxy.backends:
        lines = _by_scope(proxy, backend) if backend.ingress == INGRESS else _other_application(backend)
        sections[f"backend {backend.name}"] = list(lines)
    return "".join("\n    ".join([name, *lines]) + "\n" for name, lines in sections.items())


def _defaults(proxy: Proxy) -> list[str]:
    return [
        "mode http",
        "timeout connect 2s",
        "timeout check 15s",  # a silent replica may only be busy
        f"timeout http-request {WAIT_SECONDS}s",
        f"timeout http-keep-alive {proxy.keep_alive_seconds}s",
        "timeout client 1h",
        f"timeout server {proxy.answer_seconds or ANSWER_SECONDS}s",
        "option http-ignore-probes",
        "option http-no-delay",
        "option idle-close-on-response",
        "option redispatch 1",
        "option srvtcpka",
        "srvtcpka-idle 10s",
        "srvtcpka-intvl 5s",
    ]


def _for_clients(proxy: Proxy) -> Iterable[str]:
    def answer(status: int, text: str, condition: str) -> str:
        reply = f"status {status} content-type text/plain string '{text}' hdr date %[date,http_date]"
        return f"http-request return {reply} if {condition}"

    yield f"bind {proxy.host}:{proxy.port}"
    # KubeRay sends a pod requests while this is healthy.
    health = f"{{ path {HEALTH_PATH} }}"
    if proxy.takes_traffic:
        for condition in [f"{{ nbsrv({backend.name}) gt 0 }}" for backend in proxy.backends] or [""]:
            yield answer(200, "success", f"{health} {condition}")
    yield answer(503, "unavailable", health)
    lacks_id = f"{{ status ge 400 }} !{{ res.hdr({REQUEST_ID_HEADER}) -m found }}"
    yield f"http-after-response set-header {REQUEST_ID_HEADER} %[uuid,regsub(-,,g)] if {lacks_id}"
    # After a reload, the old process keeps its clients' connections, but its replicas may be gone.
    yield "use_backend second_hop if { stopping }"
    # If a replica dies, HAProxy says so only to a connection's first request. It hangs up on a later one, which
    # some clients would then send again. Over the second hop, every write is a first one.
    yield f"use_backend second_hop unless {IS_READ}"


def _routes(proxy: Proxy) -> Iterator[str]:
    for backend in sorted(proxy.backends, key=lambda backend: -len(backend.prefix)):
        yield f"use_backend {backend.name} if {{ path,concat(/) -m beg '{backend.prefix.rstrip('/')}/' }}"


def _by_scope(proxy: Proxy, backend: Backend) -> Iterator[str]:
    """Consistent hashing. A request that names no scope goes anywhere."""
    prefix = backend.prefix.rstrip("/")
    in_path = f"path,field({4 + prefix.count('/')},/),url_dec if {{ path_beg '{prefix}/v1/scopes/' }}"
    yield from (
        "acl in_body path_beg " + " ".join(f"'{prefix}{route}'" for route in BODY_ROUTES),
        f"http-request wait-for-body time {WAIT_SECONDS}s if in_body || {IS_READ}",  # only a whole one is sent again
        "http-request set-var(txn.scope) req.body,json_query('$.scope_id') if in_body",
        f"http-request set-var(txn.scope) {in_path}",
        "http-request set-var(txn.point) rand",
        "http-request set-var(txn.point) var(txn.scope),crc32(1)",
        "stick-table type integer size 64k expire 1s store conn_cur",
        "http-request track-sc0 var(txn.point)",
        f"acl is_hot sc0_conn_cur gt {HOT_REQUESTS}",
        f"http-request set-var(txn.points) sc0_conn_cur,div({REQUESTS_PER_POINT}) if is_hot",
        "http-request set-var(txn.point) rand,mod(txn.points),add(txn.point) if is_hot",
        "balance hash var(txn.point)",
        "hash-type consistent",
        "http-reuse always",
        "retry-on conn-failure empty-response",
        f"http-request disable-l7-retry unless {IS_READ}",
        f"http-request set-header {SECRET_HEADER} {proxy.secret}",
        "option httpchk",
        f"http-check send meth GET uri {HEALTH_PATH} hdr {SECRET_HEADER} {proxy.secret}",
        f"default-server {CHECKS} weight {WEIGHT} observe layer4 on-error mark-down error-limit 3",
    )
    for name, id_ in _server_ids(backend.servers).items():
        host, port = backend.servers[name]
        # Serve names a replica on this node by loopback, but ours listen on the node's address.
        address = f"{proxy.node_ip if is_loopback(host) else host}:{port}"
        yield f"server {name} {address} id {id_}"


def _server_ids(names: Iterable[str]) -> dict[str, int]:
    """An id fixes a replica's points on the ring, so every node must give it the same, whatever others there are."""
    ids: dict[str, int] = {}
    for name in sorted(names):
        id_ = zlib.crc32(name.encode())
        while id_ % SERVER_IDS + 1 in ids.values():
            id_ += 1
        ids[name] = id_ % SERVER_IDS + 1
    return ids


def _other_application(backend: Backend) -> Iterator[str]:
    yield from ("balance leastconn", f"option httpchk GET {HEALTH_PATH}")
    yield from (f"server {name} {host}:{port} {CHECKS}" for name, (host, port) in backend.servers.items())
