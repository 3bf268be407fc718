// Data that is read from the server, and read again when it may have changed.

import { redraw } from "./dom.js";

const REST_MS = 80;

/** `value` is undefined until the first read ends. Refreshes that are asked for during a read become one more read. */
export function resource(read) {
  let running = false;
  let stale = false;
  const self = {
    value: undefined,
    error: null,
    async refresh() {
      stale = true;
      if (running) return;
      running = true;
      while (stale) {
        stale = false;
        try {
          [self.value, self.error] = [await read(), null];
        } catch (error) {
          self.error = error;
        }
        redraw();
        await new Promise((resolve) => setTimeout(resolve, REST_MS));
      }
      running = false;
    },
  };
  self.refresh();
  return self;
}

export const PAGE = "totalCount pageInfo { hasNextPage endCursor }";

/** A resource of a connection, from a function that reads the page after a cursor. `more` adds a page. */
export function paged(readPage) {
  let pages = 1;
  const self = resource(async () => {
    const nodes = [];
    let page = null;
    for (let count = 0; count < pages && (!page || page.pageInfo.hasNextPage); count++) {
      page = await readPage(page?.pageInfo.endCursor ?? null);
      if (!page) return null;
      nodes.push(...page.nodes);
    }
    return { ...page, nodes, hasMore: page.pageInfo.hasNextPage };
  });
  self.more = () => {
    pages++;
    self.refresh();
  };
  return self;
}

/** Remembers `make(signal, ...arguments)` for the latest arguments. The signal aborts when they change. */
export function latest(make, parent) {
  let key, value, controller;
  parent?.addEventListener("abort", () => controller?.abort());
  return (...parts) => {
    if (key !== JSON.stringify(parts)) {
      controller?.abort();
      controller = new AbortController();
      key = JSON.stringify(parts);
      value = make(controller.signal, ...parts);
    }
    return value;
  };
}
