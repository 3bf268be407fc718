// Values as text.

const lines = new WeakMap(); // Large values are drawn again and again.
const keepDigits = (_, value, { source }) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;

/** Integers past 2^53 keep their digits, in browsers that allow it. */
export const parseJson = (text) => JSON.parse(text, JSON.rawJSON && /\d{16}/.test(text) ? keepDigits : undefined);

export const isContainer = (value) => value !== null && typeof value === "object" && !JSON.isRawJSON?.(value);
export const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const words = (constant) => constant[0] + constant.slice(1).toLowerCase().replaceAll("_", " ");
export const nameOf = (lineage) => lineage.key ?? lineage.lineageId.slice(0, 8);
export const fullName = ({ root, ...lineage }) =>
  root.lineageId === lineage.lineageId ? `${lineage.type} ${nameOf(lineage)}` : `${lineage.type} in ${nameOf(root)}`;
export const pointer = (path, key) => `${path}/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;
export const tokens = (usage) =>
  `${usage.inputTokens.toLocaleString("en")} in, ${usage.outputTokens.toLocaleString("en")} out`;

/** JSON on one line, with keys bare where that is unambiguous. */
export function inline(value) {
  if (!isContainer(value)) return JSON.stringify(value ?? null);
  if (!lines.has(value))
    lines.set(value, Array.isArray(value) ? `[${value.map(inline).join(", ")}]` : `{${fields(value)}}`);
  return lines.get(value);
}

/** JSON on several lines, except that a short inner object or list stays on one. */
export const pretty = (value) =>
  JSON.stringify(value ?? null, null, 2).replace(/(?<= )[[{]\n(?:.*[^[{\n]\n){1,3}? +[\]}]/g, (block) => {
    const line = block.replace(/,\n */g, ", ").replace(/\n */g, "");
    return line.length <= 36 ? line : block;
  });

/** A call's arguments at a glance, with the ids in references cut short. */
export const glance = (value) => cut(fields(value), 400).replace(/(?<="@[\da-f]{8})[\da-f-]{28}/g, "…");

/** An object's entries on one line. */
export function fields(value) {
  if (!isContainer(value) || Array.isArray(value)) return inline(value);
  const label = (key) => (/^\w+$/.test(key) ? key : JSON.stringify(key));
  return Object.entries(value)
    .map(([key, each]) => `${label(key)}: ${inline(each)}`)
    .join(", ");
}

/** From one time to another, or to now. */
export function duration(from, to) {
  const ms = Math.max(0, (to ? new Date(to) : Date.now()) - new Date(from));
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60
    ? `${minutes} min ${Math.floor(ms / 1000) % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}
