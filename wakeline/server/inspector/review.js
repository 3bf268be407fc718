// Undo, redo and merge: a dry run to look at, a choice where it conflicts, then the real thing.

import { ERRORS, one } from "./api.js";
import { CHANGES, CONFLICTS, conflictList, diff } from "./changes.js";
import { h, redraw } from "./dom.js";
import { cut, fields } from "./format.js";
import { latest, resource } from "./loading.js";
import { dialog, loaded, notice, toast } from "./widgets.js";

const POLICIES = {
  KEEP_CURRENT: ["Keep the current values", "Everything else is applied."],
  OVERWRITE: ["Overwrite them", "The later edits to these values are replaced."],
};

function review({ title, verb, done, field, argument, id, branchId, then }) {
  const text = `mutation($id: ID!, $policy: ConflictPolicy!, $dry: Boolean!) {
    ${field}(${argument}: $id, onConflict: $policy, dryRun: $dry) {
      ${CHANGES} ${CONFLICTS} irreversible { tool arguments } ${ERRORS}
    }
  }`;
  let policy = "FAIL";
  let conflicts = [];
  async function run(policy, dry) {
    const report = await one(text, { id, policy, dry });
    if (report.errors.length && !report.conflicts.length) throw new Error(report.errors[0].message);
    if (report.conflicts.length) conflicts = report.conflicts;
    return report;
  }
  const previews = latest((_, chosen) => resource(() => run(chosen, true)));
  const preview = () => previews(policy);

  const choice = ([value, [label, hint]]) =>
    h(
      "label.choice",
      h("input", { type: "radio", name: "policy", onchange: () => ((policy = value), redraw()) }),
      h("span", h("strong", label), h("span.muted", hint)),
    );
  const outcome = ({ changes, errors, irreversible }) => [
    errors.length > 0 &&
      policy !== "FAIL" &&
      notice("bad", "No policy settles this. Edit the entities above, then try again."),
    !errors.length &&
      (changes.length
        ? [h("h3", "What will change"), diff(changes, branchId)]
        : h("p.muted", "No value would change.")),
    irreversible.length > 0 &&
      notice(
        "warn",
        "What these calls did outside the data stays as it is:",
        irreversible.map((call) => h("code.block", `${call.tool}(${cut(fields(call.arguments), 200)})`)),
      ),
  ];
  dialog({
    title,
    verb,
    ready: () => preview().value?.errors.length === 0,
    body: () => [
      conflicts.length > 0 && [
        h("p", "Some of these values have been changed since. Choose what happens to them."),
        conflictList(conflicts),
        h(".choices", { role: "radiogroup", "aria-label": "On conflict" }, Object.entries(POLICIES).map(choice)),
      ],
      loaded(preview(), outcome),
    ],
    async submit() {
      const report = await run(policy, false);
      if (report.errors.length) {
        preview().value = report; // Someone made an edit after the dry run.
        return false;
      }
      toast(done);
      then?.();
    },
  });
}

const COMMIT = { field: "commitRevert", argument: "commitId" };
const UNDO = { verb: "Undo", done: "Undone" };

export const undoTurn = (id, branchId, then) =>
  review({ title: "Undo this turn", ...UNDO, field: "turnRevert", argument: "turnId", id, branchId, then });
export const undoCommit = (id, branchId, then) =>
  review({ title: "Undo this commit", ...UNDO, ...COMMIT, id, branchId, then });
/** `id` is the commit that undid something. */
export const redo = (id, branchId, then) =>
  review({ title: "Redo these changes", verb: "Redo", done: "Redone", ...COMMIT, id, branchId, then });
export const merge = (id, then) =>
  review({
    title: "Merge this branch",
    verb: "Merge",
    done: "Merged",
    field: "branchMerge",
    argument: "branchId",
    id,
    branchId: id,
    then,
  });
