// Queries and mutations over HTTP.

import { redraw } from "./dom.js";
import { parseJson } from "./format.js";

export const ENDPOINT = new URL("graphql", document.baseURI);
export const ERRORS = "errors { code message }";
const TOKEN = `wakeline token ${ENDPOINT.pathname}`;

/** Whether the server has refused the caller. */
export const access = { refused: false };
export const token = () => sessionStorage.getItem(TOKEN);
export const credentials = () => (token() ? { Authorization: `Bearer ${token()}` } : {});

/** Use a token in this tab, or none. The page starts afresh, so that nothing of the last user stays on it. */
export function useToken(value) {
  if (value) sessionStorage.setItem(TOKEN, value);
  else sessionStorage.removeItem(TOKEN);
  location.reload();
}

/** The data of an operation. Errors further down leave their fields null; one at the top is thrown. */
export async function query(text, variables = {}) {
  let response, body;
  try {
    response = await fetch(ENDPOINT, {
      method: "POST",
      headers: { "Content-Type": "application/json", Accept: "application/json", ...credentials() },
      body: JSON.stringify({ query: text, variables }),
    });
    body = await response.text();
  } catch {
    throw new Error("The server cannot be reached.");
  }
  if (response.status === 401) {
    access.refused = true;
    redraw();
    throw new Error("The server asks for a token.");
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const { data, errors } = isJson ? parseJson(body) : {};
  if (errors?.length && (!data || Object.values(data).includes(null))) throw new Error(errors[0].message);
  if (!data) throw new Error(`The server answered ${response.status}. ${body.slice(0, 200)}`);
  return data;
}

/** The value of an operation's only field. */
export const one = async (text, variables) => Object.values(await query(text, variables))[0];

/** A mutation's payload. Its `errors` are thrown. */
export async function mutate(text, variables) {
  const payload = await one(text, variables);
  if (payload.errors.length) throw new Error(payload.errors.map((error) => error.message).join(" "));
  return payload;
}

/** A random UUID. `crypto.randomUUID` is missing on plain HTTP. */
export const newId = () =>
  "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () =>
    (crypto.getRandomValues(new Uint8Array(1))[0] % 16).toString(16),
  );
