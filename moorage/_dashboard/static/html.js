// Preact makes text of every value in a template, so nothing from the cluster becomes markup.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

const build = htm.bind(h);
const templates = new WeakMap();

/**
 * A line break is a space, as in HTML, except before punctuation. htm itself would drop every line
 * break that is beside a tag or a value, so the formatter could not wrap a sentence.
 */
export function html(strings, ...values) {
  if (!templates.has(strings)) {
    const template = strings
      .join("\0")
      .trim()
      .replace(/>\s*\n\s*(?=[.,])/g, ">");
    templates.set(strings, template.replace(/\s*\n\s*/g, " ").split("\0"));
  }
  return build(templates.get(strings), ...values);
}

export { render } from "./vendor/preact.js";
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/hooks.js";
