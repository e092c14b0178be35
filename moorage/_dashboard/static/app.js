// The frame around the pages: the navigation, and what is wrong with the connection.

import { usePolled } from "./api.js";
import { html, render, useEffect, useRef } from "./html.js";
import { ClusterPage } from "./pages/cluster.js";
import { JobPage } from "./pages/job.js";
import { JobsPage } from "./pages/jobs.js";
import { QueuePage } from "./pages/queue.js";
import { Empty, Notice } from "./parts.js";
import { useRoute, withParams } from "./route.js";
import { setTeams } from "./teams.js";

const PAGES = new Map([
  ["/cluster", ["Cluster", ClusterPage]],
  ["/queue", ["Queue", QueuePage]],
  ["/jobs", ["Jobs", JobsPage]],
]);
const JOB_PATH = /^\/jobs\/[a-z0-9][-a-z0-9]*\/[A-Za-z]+\/([a-z0-9][-a-z0-9.]*)$/;

function App() {
  const route = useRoute();
  const jobName = route.path.match(JOB_PATH)?.[1];
  const [title, Page] = jobName ? [jobName, JobPage] : (PAGES.get(route.path) ?? ["No such page"]);
  const main = useRef();
  const shownPath = useRef(route.path);
  useEffect(() => {
    document.title = `${title} · Moorage`;
    if (shownPath.current !== route.path) {
      shownPath.current = route.path;
      main.current.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  }, [route.path]);
  const tab = ([path, [name]]) => html`
    <a href="#${path}" aria-current=${route.path.startsWith(path) ? "page" : null}>${name}</a>
  `;
  return html`
    <header class="top">
      <span class="brand">
        <img src="static/icon.svg" alt="" />
        Moorage
      </span>
      <nav aria-label="Main">${[...PAGES].map(tab)}</nav>
    </header>
    <main ref=${main} tabindex="-1">
      ${
        Page
          ? html`
              <${Live} key=${route.path} Page=${Page} ...${route} />
            `
          : html`
              <${NotFound} title=${title} />
            `
      }
    </main>
  `;
}

function Live({ Page, path, params }) {
  const { about, page, error } = usePolled(withParams(path, params));
  if (error?.status === 404)
    return html`
      <${NotFound} title="No such job">It may have been deleted.<//>
    `;
  if (!page) {
    if (!error)
      return html`
        <p class="muted" role="status">Loading…</p>
      `;
    return html`
      <div class="card">
        <${Empty} title="This page cannot be shown">${error.message}<//>
      </div>
    `;
  }
  setTeams(about.teams);
  return html`
    ${
      error &&
      html`
        <${OutOfDate}>${error.message}<//>
      `
    }
    ${
      !error &&
      about.problem &&
      html`
        <${OutOfDate}>
          The cluster cannot be reached or refuses you. Check your network and your login; the
          dashboard keeps trying.
          <small>${about.problem}</small>
        <//>
      `
    }
    ${about.notes.map(
      (note) => html`
        <${Notice}>Note: ${note}.<//>
      `,
    )}
    <${Page} page=${page} params=${params} />
    <footer>
      ${about.namespace ? `Jobs of the namespace ${about.namespace}` : "Jobs of all namespaces"}, at
      ${about.server}
    </footer>
  `;
}

/** It stays in view on a long page. */
function OutOfDate({ children }) {
  return html`
    <p class="notice red pinned" role="alert">
      <b>This page may be out of date.</b>
      ${children}
    </p>
  `;
}

function NotFound({ title, children }) {
  return html`
    <div class="card">
      <${Empty} title=${title}>
        ${children} Look in
        <a href="#/jobs">the list of jobs</a>
        .
      <//>
    </div>
  `;
}

render(
  html`
    <${App} />
  `,
  document.getElementById("app"),
);
