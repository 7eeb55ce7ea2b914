// Elements are built from nodes and text, never from markup, so users' names stay text.

export const $ = (id) => document.getElementById(id);
export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS($("overlay").namespaceURI, tag), attributes, children);

export function showError(error) {
  $("error").textContent = error?.message ?? "";
  $("error").hidden = !error;
}

/** A GET, or a POST if there is a body. Throws an error whose message is for the user. */
export async function api(route, query = {}, body = undefined) {
  const request = fetch(`/api/${route}?${new URLSearchParams(query)}`, { method: body === undefined ? "GET" : "POST", body });
  const response = await request.catch(() => {
    throw new Error("The server does not answer. Is jaxdigits app still running?");
  });
  if (response.ok) return response.json();
  throw new Error((await response.json().catch(() => ({}))).error ?? `The server refused: ${response.statusText}.`);
}

/** A handler that clears the last error, and shows its own. */
export const action = (work) => async (...given) => {
  showError(null);
  try {
    await work(...given);
  } catch (error) {
    showError(error);
  }
};
