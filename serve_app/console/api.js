// Calls to the server, and the key that they carry.

const TIMEOUT_SECONDS = 20;
const KEPT_KEY = "scopefuse-key";

let token = sessionStorage.getItem(KEPT_KEY) ?? "";

export const hasKey = () => Boolean(token);

// Unless it is to be kept, the key ends with the page.
export function useKey(newToken, keep = false) {
  token = newToken;
  if (keep) sessionStorage.setItem(KEPT_KEY, token);
  else sessionStorage.removeItem(KEPT_KEY);
}

// A whole number beyond 53 bits, such as a chat service's id, would be rounded.
export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

export const scopePath = (scope) => `/v1/scopes/${encodeURIComponent(scope)}`;

export function withQuery(path, parameters) {
  return `${path}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

// Gives the answer's JSON, or throws an error whose message is for the operator. A body makes it a POST.
export async function call(signal, path, body) {
  const { response, text } = await exchange(signal, path, body);
  signal.throwIfAborted();
  const answer = response.headers.get("Content-Type")?.includes("json") ? parseJson(text) : null;
  if (response.status === 401) dispatchEvent(new CustomEvent("keyrefused", { detail: answer?.error?.message }));
  if (!response.ok || !answer) throw new Error(answer?.error?.message ?? `The server answered ${response.status}.`);
  return { went_without: response.headers.get("X-Scopefuse-Degraded")?.split(", ") ?? [], ...answer };
}

async function exchange(signal, path, body) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), TIMEOUT_SECONDS * 1000);
  try {
    const response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([signal, patience.signal]),
    });
    return { response, text: await response.text() };
  } catch {
    if (patience.signal.aborted) throw new Error(`The server did not answer within ${TIMEOUT_SECONDS} seconds.`);
    throw new Error("The server does not answer.");
  } finally {
    clearTimeout(timer);
  }
}
