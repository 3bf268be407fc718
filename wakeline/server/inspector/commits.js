// Commits: how one is described, and the page that lists them.

import { one } from "./api.js";
import { CHANGES, diff } from "./changes.js";
import { h } from "./dom.js";
import { cut, glance } from "./format.js";
import { icon } from "./icons.js";
import { PAGE, paged, resource } from "./loading.js";
import { redo, undoCommit } from "./review.js";
import { link } from "./routes.js";
import { onCommits } from "./socket.js";
import { badge, button, code, empty, facts, header, loaded, moreButton, when } from "./widgets.js";

export const COMMIT = `id kind author message createdAt branch { id } revertedBy { id } reverts { id kind }
  turn { id input } toolExecution { tool finalArguments approval { decidedBy } }`;
const KINDS = {
  EDIT: ["Edit", "edit"],
  TOOL: ["Tool call", "tool"],
  IMPORT: ["Import", "entity"],
  REVERT: ["Undo", "undo"],
  MERGE: ["Merge", "merge"],
};

export function commitTitle({ kind, toolExecution, reverts }) {
  return toolExecution?.tool ?? (reverts?.[0]?.kind === "REVERT" ? "Redo" : KINDS[kind][0]);
}

const commitMark = (commit) => h("span.commit-mark", { class: commit.kind.toLowerCase() }, icon(KINDS[commit.kind][1]));

const undoButton = ({ id, branch, revertedBy }, then) =>
  revertedBy
    ? button("Redo", "redo", () => redo(revertedBy.id, branch?.id, then), { key: "undo" })
    : button("Undo", "undo", () => undoCommit(id, branch?.id, then), { key: "undo" });

const commitHead = (commit, ...more) =>
  h(
    ".row.commit-head",
    commitMark(commit),
    h("div", h("strong", commitTitle(commit)), h(".muted", `by ${commit.author} · `, when(commit.createdAt))),
    commit.branch && badge("On a branch", "branch"),
    commit.revertedBy && badge("Undone"),
    more,
  );

/** Who made a commit and why, with the way to its turn. */
export function commitCard(commit) {
  const { turn, toolExecution: call } = commit;
  return h(
    ".card.stack",
    commitHead(commit),
    turn?.input && h("blockquote", cut(turn.input, 300)),
    call && code(glance(call.finalArguments) || "No arguments"),
    facts({
      Message: commit.message,
      "Approved by": call?.approval?.decidedBy,
      Commit: h("a.mono", { href: link("commits", commit.id) }, commit.id.slice(-8)),
    }),
    turn && h("a.button.primary", { href: link("turns", turn.id) }, icon("thread"), "Open the turn"),
  );
}

/** The commits on a branch, or the one with an id. */
export function commitsView(signal, id, branch) {
  const list = id
    ? resource(async () => ({
        nodes: [await one(`query($id: ID!) { commit(id: $id) { ${COMMIT} ${CHANGES} } }`, { id })].filter(Boolean),
      }))
    : paged((after) =>
        one(
          `query($branch: ID, $after: String) {
          commits(branchId: $branch, first: 15, after: $after) { ${PAGE} nodes { ${COMMIT} ${CHANGES} } }
        }`,
          { branch, after },
        ),
      );
  onCommits(signal, branch, list.refresh);
  const entry = (commit) =>
    h(
      "article.commit",
      { key: commit.id },
      commitHead(commit, h("span.spacer"), undoButton(commit, list.refresh)),
      h(
        ".stack",
        commit.message && h("p", commit.message),
        commit.turn &&
          h("a", { href: link("turns", commit.turn.id) }, `“${cut(commit.turn.input ?? "Open the turn", 200)}”`),
        diff(commit.changes, commit.branch?.id),
      ),
    );
  const nothing = () =>
    id
      ? empty("commit", "There is no such commit", "Check the address.")
      : empty("commit", "No commits yet", "Every change to an entity, by a person or a tool, is listed here.");
  return () =>
    h(
      "main.view",
      id
        ? header(`Commit ${id.slice(-8)}`, null, h("a.button", { href: link("commits") }, "All commits"))
        : header("Commits", branch ? badge("On a branch", "branch") : "Every change to the main data, newest first"),
      h(
        ".scroll",
        h(
          ".column",
          loaded(list, ({ nodes }) => (nodes.length ? nodes.map(entry) : nothing())),
          moreButton(list),
        ),
      ),
    );
}
