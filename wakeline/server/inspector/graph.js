// The drawing of a lineage: versions from left to right, what they drew on above, and undos below.

import { commitTitle } from "./commits.js";
import { h, svg } from "./dom.js";
import { ago, cut } from "./format.js";

const [WIDTH, HEIGHT, GAP, MARGIN] = [148, 52, 30, 18];
const LANE = HEIGHT + 26;
const MOST_SOURCES = 3;

function box({ x, y }, { kind, title, note, href, label, current }) {
  return svg(
    "a.node",
    {
      href,
      key: `${x} ${y}`,
      class: kind,
      "aria-current": Boolean(current),
      "aria-label": [label, title, note].filter(Boolean).join(", "),
    },
    svg("title", `${title}, ${note}`),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 10 }),
    svg("circle", { cx: x + 15, cy: y + 18, r: 4 }),
    svg("text.node-title", { x: x + 26, y: y + 22 }, cut(title, label ? 13 : 16)),
    label && svg("text.node-note", { x: x + WIDTH - 10, y: y + 22, "text-anchor": "end" }, label),
    svg("text.node-note", { x: x + 11, y: y + 40 }, cut(note, 22)),
  );
}

const edge = (kind, d) => svg("path.edge", { class: kind, d, "marker-end": `url(#arrow-${kind})` });

const arrowHead = (kind) =>
  svg(
    "marker",
    {
      id: `arrow-${kind}`,
      class: kind,
      viewBox: "0 0 8 8",
      refX: 7,
      refY: 4,
      markerWidth: 5.5,
      markerHeight: 5.5,
      orient: "auto",
    },
    svg("path", { d: "M0 0 8 4 0 8z" }),
  );

/** `nodes` are newest first. `href(version)` is where a click on one leads. */
export function graph({ nodes, totalCount }, selectedId, href) {
  const versions = nodes.toReversed();
  const stack = Math.min(MOST_SOURCES, Math.max(0, ...versions.map((version) => version.sources.length)));
  const indent = versions[0]?.sources.length ? WIDTH / 2 + GAP : 0;
  const places = new Map(
    versions.map((version, index) => [
      version.ecsId,
      { x: MARGIN + indent + index * (WIDTH + GAP), y: MARGIN + stack * LANE + (version.commit.branch ? LANE / 2 : 0) },
    ]),
  );
  const [edges, boxes] = [[], []];
  let bottom = 0;
  versions.forEach((version, index) => {
    const { commit, sources } = version;
    const at = places.get(version.ecsId);
    const from = places.get(version.previous?.ecsId);
    bottom = Math.max(bottom, at.y + HEIGHT);
    if (from) {
      const [x, y, toY] = [from.x + WIDTH, from.y + HEIGHT / 2, at.y + HEIGHT / 2];
      edges.push(edge("next", `M${x} ${y}C${x + GAP / 2} ${y} ${at.x - GAP * 0.7} ${toY} ${at.x - 1} ${toY}`));
    }
    for (const undone of versions.filter((other) => commit.reverts.some(({ id }) => id === other.commit.id))) {
      const to = places.get(undone.ecsId);
      const [x, toX, low] = [at.x + WIDTH * 0.35, to.x + WIDTH * 0.65, Math.max(at.y, to.y) + HEIGHT + 38];
      edges.push(edge("revert", `M${x} ${at.y + HEIGHT}C${x} ${low} ${toX} ${low} ${toX} ${to.y + HEIGHT + 1}`));
      bottom = Math.max(bottom, low - 8);
    }
    sources.slice(0, MOST_SOURCES).forEach((source, level) => {
      const place = { x: at.x - WIDTH / 2 - GAP, y: MARGIN + (stack - 1 - level) * LANE };
      const [x, y, rest] = [place.x + WIDTH, place.y + HEIGHT / 2, sources.length - MOST_SOURCES];
      const toX = x + 22;
      edges.push(edge(source.kind, `M${x} ${y}Q${toX} ${y} ${toX} ${y + 22}V${at.y - 1}`));
      boxes.push(box(place, { ...source, label: rest > 0 && level === MOST_SOURCES - 1 && `+${rest}` }));
    });
    boxes.push(
      box(at, {
        kind: commit.branch ? "branch" : commit.kind.toLowerCase(),
        title: commitTitle(commit),
        note: `${cut(commit.author, 10)} · ${ago(commit.createdAt)}`,
        label: `v${totalCount - versions.length + index + 1}`,
        href: href(version),
        current: version.ecsId === selectedId,
      }),
    );
  });
  const size = { width: 2 * MARGIN + indent + versions.length * (WIDTH + GAP) - GAP, height: bottom + MARGIN };
  const mount = ({ parentElement: frame }) => {
    const chosen = places.get(selectedId);
    frame.scrollLeft = chosen ? chosen.x + WIDTH + MARGIN + GAP - frame.clientWidth : size.width;
  };
  return h(
    ".graph.card",
    svg(
      "svg",
      { ...size, key: nodes[0]?.ecsId, mount, role: "group", "aria-label": "Versions and their sources" },
      svg("defs", ["next", "revert", "source", "branch"].map(arrowHead)),
      edges,
      boxes,
    ),
  );
}

export const legend = () =>
  h(
    ".legend",
    Object.entries({ next: "Next version", source: "Source", branch: "Branch", revert: "Undoes" }).map(
      ([kind, label]) => h("span", { class: kind }, h("i"), label),
    ),
  );
