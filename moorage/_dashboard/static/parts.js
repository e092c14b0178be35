// The parts that several pages have.

import { number } from "./format.js";
import { html } from "./html.js";
import { changed, jobPath } from "./route.js";
import { teamClass } from "./teams.js";

export function Card({ title, aside, children }) {
  return html`
    <section class="card" aria-label=${title}>
      <header>
        <h2>${title}</h2>
        ${aside}
      </header>
      ${children}
    </section>
  `;
}

/** `children` say what to do about it. */
export function Empty({ title, children }) {
  return html`
    <div class="empty">
      <strong>${title}</strong>
      <p>${children}</p>
    </div>
  `;
}

export function Notice({ colour = "", children }) {
  return html`
    <p class="notice ${colour}" role=${colour === "red" ? "alert" : "status"}>${children}</p>
  `;
}

export function State({ state, colour }) {
  return html`
    <span class="state ${colour}">${state}</span>
  `;
}

export function Team({ name }) {
  return legendKey(teamClass(name), name);
}

/** An entry of a legend. `kind` is the class that draws its sample. */
export const legendKey = (kind, name) => html`
  <span class="team">
    <i class=${kind}></i>
    ${name}
  </span>
`;

export function JobLink({ job }) {
  return html`
    <a class="job" href="#${jobPath(job)}">${job.name}</a>
    <small>${job.kind} in ${job.namespace}</small>
  `;
}

export function Facts({ facts }) {
  return html`
    <dl class="facts">
      ${facts.map(
        ([name, value]) => html`
          <div>
            <dt>${name}</dt>
            <dd>${value}</dd>
          </div>
        `,
      )}
    </dl>
  `;
}

/** Each column is a title, a function that gives a row's cell, and optionally a class. */
export function Table({ columns, rows, keyOf }) {
  const cell = (row, [title, value, kind]) => html`
    <td class=${kind} data-title=${title}><div>${value(row)}</div></td>
  `;
  return html`
    <table>
      <thead>
        <tr>
          ${columns.map(
            ([title, , kind]) => html`
              <th class=${kind} scope="col">${title}</th>
            `,
          )}
        </tr>
      </thead>
      <tbody>
        ${rows.map(
          (row) => html`
            <tr key=${keyOf?.(row)}>${columns.map((each) => cell(row, each))}</tr>
          `,
        )}
      </tbody>
    </table>
  `;
}

/** `list` is a page of a long list, and `param` names the page's number in the address. */
export function PagedTable({ columns, list, param = "page", keyOf = jobPath }) {
  const link = (page, text) =>
    page >= 1 && page <= list.pages
      ? html`
          <a class="button" href=${changed({ [param]: page })}>${text}</a>
        `
      : html`
          <span class="button" aria-disabled="true">${text}</span>
        `;
  return html`
    <${Table} columns=${columns} rows=${list.rows} keyOf=${keyOf} />
    ${
      list.pages > 1 &&
      html`
        <nav class="pager" aria-label="Pages">
          <span>Page ${number(list.page)} of ${number(list.pages)}</span>
          ${link(list.page - 1, "Previous")} ${link(list.page + 1, "Next")}
        </nav>
      `
    }
  `;
}

export const JOB_COLUMN = [
  "Job",
  (job) => html`
    <${JobLink} job=${job} />
  `,
  "name",
];
export const TEAM_COLUMN = [
  "Team",
  (job) => html`
    <${Team} name=${job.team} />
  `,
];
export const STATE_COLUMN = [
  "State",
  (job) => html`
    <${State} ...${job} />
  `,
];
export const GPUS_COLUMN = ["GPUs", (job) => job.gpus, "number"];
export const REASON_COLUMN = ["Reason", (job) => job.reason, "prose"];

export const HOW_TO_SUBMIT = html`
  Submit one with
  <code>moorage submit train.py --image IMAGE --gpus 1</code>
  .
`;
