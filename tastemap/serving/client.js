// The token lasts as long as the browser tab, and never enters a URL.
export const getToken = () => sessionStorage.getItem("tastemap-token");
export const setToken = (token) => sessionStorage.setItem("tastemap-token", token);

const TIMEOUT_MILLISECONDS = 60_000;

// An array becomes a repeated parameter, and empty values are omitted.
export function encodeParameters(parameters) {
  const entries = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter(Boolean).map((value) => [name, value]));
  return new URLSearchParams(entries).toString();
}

// Throws an Error with the server's explanation, and with `status` if there was a response.
export async function fetchJson(path, parameters = {}, method = "GET") {
  const headers = { "Content-Type": "application/json" };
  // A header is bytes, and the server compares them with the token's UTF-8.
  if (getToken()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(getToken()))}`;
  const options = { method, headers, signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) };
  const request = method === "GET"
    ? fetch(`${path}?${encodeParameters(parameters)}`, options)
    : fetch(path, { ...options, body: JSON.stringify(parameters) });
  const response = await request.catch(() => Promise.reject(new Error("The server does not respond.")));
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  const message = content?.detail ?? `The server gave an unexpected response (status ${response.status}).`;
  throw Object.assign(new Error(message), { status: response.status });
}
