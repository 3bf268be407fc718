// Addresses. They live in the fragment, so the server has one page, under any prefix.

export function currentRoute() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = path.split("/");
  let decoded = id;
  try {
    decoded = id && decodeURIComponent(id);
  } catch {
    // Such an id names nothing, and its view says so.
  }
  return { ...Object.fromEntries(new URLSearchParams(search)), section: section || "threads", id: decoded || null };
}

export function link(section, id, options = {}) {
  const search = String(new URLSearchParams(Object.entries(options).filter(([, value]) => value != null)));
  return `#/${section}${id ? `/${encodeURIComponent(id)}` : ""}${search && `?${search}`}`;
}

export const go = (...parts) => location.assign(link(...parts));
