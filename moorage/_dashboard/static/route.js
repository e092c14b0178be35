// All that the user has chosen is in the address, as in #/jobs?state=Failed, and survives a reload.

import { useEffect, useState } from "./html.js";

function current() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return {
    path: path || "/cluster",
    params: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

export function useRoute() {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

/** Leaves out each parameter that is null or undefined. */
export function withParams(path, params) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value != null));
  return query.size ? `${path}?${query}` : path;
}

/** The address of this page with some parameters changed. */
export function changed(params) {
  const route = current();
  return `#${withParams(route.path, { ...route.params, ...params })}`;
}

/** For a field that changes as the user types, which must not fill the history. */
export function change(params) {
  location.replace(changed(params));
}

export function jobPath({ namespace, kind, name }) {
  return `/jobs/${[namespace, kind, name].map(encodeURIComponent).join("/")}`;
}
