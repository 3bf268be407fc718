// An entity: its data and its history, with who set a value beside them.

import { ERRORS, mutate, one } from "./api.js";
import { diff } from "./changes.js";
import { COMMIT, commitCard } from "./commits.js";
import { h } from "./dom.js";
import { count, fullName, nameOf, parseJson, pretty } from "./format.js";
import { graph, legend } from "./graph.js";
import { icon } from "./icons.js";
import { latest, resource } from "./loading.js";
import { go, link } from "./routes.js";
import { subscribe } from "./socket.js";
import { tree } from "./tree.js";
import { VERSION, VERSION_NAME, versionsOf } from "./versions.js";
import { badge, button, code, dialog, empty, header, loaded, moreButton, notice, panel, toast } from "./widgets.js";

const LINEAGE = `query($id: ID, $branch: ID) { lineage(id: $id, branchId: $branch) {
  lineageId type key root { lineageId type key } head { ${VERSION} }
} }`;
const CHANGED = "subscription($id: ID!, $branch: ID) { lineageChanged(id: $id, branchId: $branch) { head { ecsId } } }";
const BLAME = `query($id: ID!, $path: String!) { version(ecsId: $id) { blame(path: $path) {
  value commit { ${COMMIT} } source { path version { ${VERSION_NAME} } }
} } }`;
const PATCH = `mutation($id: ID!, $branch: ID, $base: ID, $patch: JSON!) {
  entityPatch(lineageId: $id, branchId: $branch, baseVersion: $base, patch: $patch) { ${ERRORS} }
}`;

export function entityView(signal, { agents }, id, branch) {
  const lineage = resource(() => one(LINEAGE, { id, branch }));
  const versions = versionsOf(id, branch);
  const refresh = () => [lineage, versions].forEach((each) => each.refresh());
  const next = ({ head }) => (lineage.error || head?.ecsId !== lineage.value?.head?.ecsId) && refresh();
  subscribe(signal, CHANGED, {
    variables: () => ({ id, branch }),
    next,
    resumed: () => lineage.value && lineage.refresh(),
  });
  const past = latest((_, ecsId) =>
    resource(() => one(`query($id: ID!) { version(ecsId: $id) { ${VERSION} } }`, { id: ecsId })),
  );
  const blames = latest((_, ecsId, path) =>
    resource(async () => (await one(BLAME, { id: ecsId, path }))?.blame ?? null),
  );
  const drawTree = tree();
  const here = (options) => link("entities", id, { branch, ...options });

  const edit = (base, path, value) =>
    dialog({
      title: `Edit ${path}`,
      verb: "Save",
      body: () =>
        h(
          "label.field",
          "Value, as JSON",
          h("textarea.mono", { name: "edited", rows: 6, spellcheck: "false" }, pretty(value)),
        ),
      async submit(form) {
        await mutate(PATCH, {
          id,
          branch,
          base,
          patch: [{ op: "replace", path, value: parseJson(form.elements.edited.value) }],
        });
        toast("Saved");
      },
    });

  function blame(version, path, editable) {
    const sourceLink = ({ path, version: { ecsId, lineage } }) =>
      h(
        "a",
        { href: link("entities", lineage.lineageId, { version: ecsId, path }) },
        fullName(lineage),
        " ",
        h("code", path),
      );
    const found = ({ value, commit, source }) => [
      h(
        ".row",
        h("code.path", path || "the whole entity"),
        h("span.spacer"),
        editable && path && button("Edit", "edit", () => edit(version.ecsId, path, value)),
      ),
      code(pretty(value)),
      h("h3", "Set by"),
      commitCard(commit),
      source && [h("h3", "Copied from"), h(".card", sourceLink(source))],
    ];
    return loaded(blames(version.ecsId, path), (value) =>
      value ? found(value) : h("p.muted", "This version has no value at ", h("code", path), "."),
    );
  }

  function data(version, route, isHead) {
    const changed = new Set(version.changes.filter((change) => change.kind !== "REMOVED").map((change) => change.path));
    return [
      !isHead && notice("warn", "This is an earlier version. ", h("a", { href: here() }, "Back to the present")),
      version.problem && notice("bad", version.problem),
      drawTree(version.data, { selected: route.path, changed, href: (path) => here({ version: route.version, path }) }),
    ];
  }

  function render(found, route) {
    const { head, root } = found;
    const isHead = !route.version || route.version === head?.ecsId;
    const chosen = isHead ? { value: head } : past(route.version);
    const version = chosen.value;
    const gone = () =>
      notice("warn", isHead ? "This entity has been deleted. Its versions are below." : "There is no such version.");
    const main = [
      header(
        nameOf(found),
        [
          h("span", found.type),
          versions.value && h("span", count(versions.value.totalCount, "version")),
          root.lineageId !== found.lineageId &&
            h("a", { href: link("entities", root.lineageId, { branch }) }, `in ${root.type} ${nameOf(root)}`),
          branch && badge("On a branch", "branch"),
          !head && badge("Deleted", "bad"),
        ],
        head &&
          !branch &&
          agents.length > 0 &&
          h("a.button", { href: link("threads", null, { attach: id }) }, icon("thread"), "Ask about this"),
      ),
      h(
        ".scroll",
        h(
          ".column.wide",
          h(
            "section.stack",
            h(".row", h("h3", "History"), h("span.spacer"), legend()),
            loaded(versions, (page) => page && graph(page, version?.ecsId, (each) => here({ version: each.ecsId }))),
            moreButton(versions, "Show earlier versions"),
          ),
          h(
            "section.stack",
            h(".row", h("h3", "Data"), h("span.spacer"), h("span.hint", "Click any value to see who set it")),
            loaded(chosen, (value) => (value ? data(value, route, isHead) : gone())),
          ),
        ),
      ),
    ];
    const blaming = route.path !== undefined;
    const side =
      version &&
      panel(
        blaming ? "Who set this" : isHead ? "Latest change" : "This version",
        blaming,
        () => go("entities", id, { branch, version: route.version }),
        blaming ? blame(version, route.path, isHead) : [commitCard(version.commit), diff(version.changes, branch)],
      );
    return { main, side };
  }

  return (route) => {
    const { main, side } = lineage.value ? render(lineage.value, route) : {};
    const missing = () =>
      empty("entity", "There is no such entity", "It may have been purged, or exist only on a branch.");
    return [
      h(
        "main.view",
        loaded(lineage, () => main ?? missing()),
      ),
      side,
    ];
  };
}

/** The page before an entity is chosen: the app's types. */
export function typesView({ entityTypes }, branch) {
  const card = ({ name, description, key, jsonSchema }) => {
    const schema = jsonSchema.properties ? jsonSchema : (jsonSchema.$defs?.[name] ?? {});
    return h(
      ".card.stack",
      h(".row", h("span.commit-mark.tool", icon("entity")), h("strong", name)),
      description && h("p.muted", description),
      h(
        ".row",
        Object.keys(schema.properties ?? {}).map((field) => h("code.chip", field === key && icon("key"), field)),
      ),
    );
  };
  return () =>
    h(
      "main.view",
      header(
        "Entities",
        branch ? badge("On a branch", "branch") : "Choose one from the list to see its data and history",
      ),
      h(
        ".scroll",
        entityTypes.length
          ? h(".column.wide", h("section.stack", h("h3", "The app’s types"), h(".types", entityTypes.map(card))))
          : empty("entity", "This app has no entity types", "List your classes in App(entities=[…])."),
      ),
    );
}
