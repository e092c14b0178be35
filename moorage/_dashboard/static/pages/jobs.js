// The list of all jobs.

import { ago, number, sum } from "../format.js";
import { html } from "../html.js";
import {
  Empty,
  GPUS_COLUMN,
  HOW_TO_SUBMIT,
  JOB_COLUMN,
  PagedTable,
  REASON_COLUMN,
  STATE_COLUMN,
  TEAM_COLUMN,
} from "../parts.js";
import { change, changed } from "../route.js";

const COLUMNS = [
  JOB_COLUMN,
  TEAM_COLUMN,
  STATE_COLUMN,
  GPUS_COLUMN,
  ["Submitted", (job) => ago(job.created), "short"],
  REASON_COLUMN,
];

export function JobsPage({ page, params }) {
  if (!page.count)
    return html`
      <h1>Jobs</h1>
      <div class="card"><${Empty} title="No jobs yet">${HOW_TO_SUBMIT}<//></div>
    `;
  const filter = ([state, jobs]) => html`
    <a
      key=${state}
      class="chip"
      href=${changed({ state, page: null })}
      aria-current=${state === (params.state ?? null)}
    >
      ${state ?? "All"}
      <b>${number(jobs)}</b>
    </a>
  `;
  return html`
    <h1>Jobs</h1>
    <div class="card">
      <div class="legend">
        <input
          type="search"
          aria-label="Search"
          placeholder="Name, namespace, team or kind"
          defaultValue=${params.search}
          onInput=${(event) => change({ search: event.target.value || null, page: null })}
        />
        ${[[null, sum(page.states, ([, jobs]) => jobs)], ...page.states].map(filter)}
      </div>
      ${
        page.jobs.total
          ? html`
              <${PagedTable} columns=${COLUMNS} list=${page.jobs} />
            `
          : html`
              <${Empty} title="No job matches">Shorten the search, or choose another state.<//>
            `
      }
    </div>
  `;
}
