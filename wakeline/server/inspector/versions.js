// A lineage's versions, each with what it drew on.

import { one } from "./api.js";
import { CHANGES } from "./changes.js";
import { COMMIT, commitTitle } from "./commits.js";
import { fullName, isContainer, pointer } from "./format.js";
import { PAGE, paged } from "./loading.js";
import { link } from "./routes.js";

export const VERSION_NAME = "ecsId lineage { lineageId type key root { lineageId key } }";
const VERSIONS = `query($id: ID, $branch: ID, $after: String) { lineage(id: $id, branchId: $branch) {
  versions(first: 12, after: $after) { ${PAGE} nodes { ecsId previous { ecsId } commit { ${COMMIT} } } }
} }`;
const ORIGIN = `fragment Origin on Blame {
  source { path version { ${VERSION_NAME} } } commit { id kind branch { id } toolExecution { tool } }
}`;
const MOST_PATHS = 60;

/** The paths that changes wrote, outermost first: a source can be that of a whole value or of a part. */
function writtenPaths(changes) {
  const queue = changes
    .filter((change) => change.kind !== "REMOVED")
    .slice(0, MOST_PATHS)
    .map(({ path, after }) => [path, after]);
  for (const [path, value] of queue) {
    const parts = isContainer(value) ? Object.entries(value).slice(0, MOST_PATHS - queue.length) : [];
    queue.push(...parts.map(([key, part]) => [pointer(path, key), part]));
  }
  return queue.map(([path]) => path);
}

/** What a version was copied from, merged from or computed from. The API gives the first two by value, as blame. */
async function readSources({ ecsId: id, commit }) {
  const version = await one(
    `query($id: ID!) { version(ecsId: $id) {
    lineage { root { lineageId } } changes { kind path after } commit { toolExecution { inputs { ${VERSION_NAME} } } }
  } }`,
    { id },
  );
  const blames = writtenPaths(version?.changes ?? []).map(
    (path, index) => `b${index}: blame(path: ${JSON.stringify(path)}) { ...Origin }`,
  );
  const found = blames.length
    ? await one(`query($id: ID!) { version(ecsId: $id) { ${blames.join(" ")} } } ${ORIGIN}`, { id })
    : {};
  const sources = new Map();
  const shown = new Set([version?.lineage.root.lineageId]);
  function add({ ecsId, lineage }, note, path) {
    const href = link("entities", lineage.lineageId, { version: ecsId, path });
    if (!sources.has(ecsId)) sources.set(ecsId, { kind: "source", title: fullName(lineage), note, href });
    shown.add(lineage.root.lineageId);
  }
  for (const { source, commit: origin } of Object.values(found ?? {}).filter(Boolean)) {
    if (commit.kind === "MERGE" && origin.branch && origin.id !== commit.id) {
      sources.set(origin.id, {
        kind: "branch",
        title: commitTitle(origin),
        note: "merged from a branch",
        href: link("commits", origin.id),
      });
    } else if (source && origin.id === commit.id)
      add(source.version, source.path ? `copied ${source.path}` : "cloned", source.path);
  }
  for (const input of version?.commit.toolExecution?.inputs ?? []) {
    if (!shown.has(input.lineage.lineageId)) add(input, "read by the tool");
  }
  return [...sources.values()];
}

export function versionsOf(id, branch) {
  const sources = new Map(); // A version never changes.
  return paged(async (after) => {
    const page = (await one(VERSIONS, { id, branch, after }))?.versions;
    await Promise.all(
      (page?.nodes ?? []).map(async (version) => {
        if (!sources.has(version.ecsId)) sources.set(version.ecsId, await readSources(version));
        version.sources = sources.get(version.ecsId);
      }),
    );
    return page;
  });
}

export const VERSION = `ecsId data problem ${CHANGES} commit { ${COMMIT} }`;
