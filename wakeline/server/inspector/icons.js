// Line icons on a grid of 16.

import { svg } from "./dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  alert: "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1",
  approval: "M8 1.8 13 3.6v4c0 3-2 5.3-5 6.6-3-1.3-5-3.6-5-6.6v-4zM5.8 7.8l1.6 1.6 2.9-3",
  attach: "M6.5 9.5l3-3M7 4.5l1.2-1.2a2.9 2.9 0 0 1 4.5 4.5L11.5 9M9 11.5l-1.2 1.2a2.9 2.9 0 0 1-4.5-4.5L4.5 7",
  check: "M3 8.5 6.5 12 13 4.5",
  chevron: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  code: "M5 4.5 1.5 8 5 11.5M11 4.5 14.5 8 11 11.5M9 3 7 13",
  commit: `${ring(8, 8, 2.5)}M1.5 8h4M10.5 8h4`,
  edit: "M2.5 13.5l.7-3L11 2.7 13.3 5l-7.8 7.8zM9.5 4.2l2.3 2.3",
  entity: "M8 1.8 13.5 4.8v6.4L8 14.2 2.5 11.2V4.8zM2.7 5 8 8l5.3-3M8 8v6",
  fork: `${ring(4.5, 3.5, 1.5)}${ring(4.5, 12.5, 1.5)}${ring(11.5, 4.5, 1.5)}M4.5 5v6M11.5 6c0 3-7 1.5-7 5`,
  key: `${ring(5, 11, 2.8)}M7 9l6.5-6.5M11 5l2 2`,
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  merge: `${ring(4.5, 3.5, 1.5)}${ring(4.5, 12.5, 1.5)}${ring(12, 9, 1.5)}M4.5 5v6M4.5 5c0 3 3 4 6 4`,
  plus: "M8 3v10M3 8h10",
  redo: "M10.5 3l3 3-3 3M13.5 6h-7a3.5 3.5 0 0 0 0 7H9",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
  stop: "M4 4h8v8H4z",
  theme: "M13.5 9.5a5.8 5.8 0 1 1-7-7 4.8 4.8 0 0 0 7 7z",
  thread:
    "M3.5 2.5h9A1.5 1.5 0 0 1 14 4v5.5a1.5 1.5 0 0 1-1.5 1.5H8l-3.5 3v-3h-1A1.5 1.5 0 0 1 2 9.5V4a1.5 1.5 0 0 1 1.5-1.5z",
  timeline: "M2 3.5h6M5 8h6M8 12.5h6",
  tool: "M9 1.5 3 9h4.5L7 14.5 13 7H8.5z",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  undo: "M5.5 3l-3 3 3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
