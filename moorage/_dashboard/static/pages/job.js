// One job.

import { ago, clock, count, latest, until } from "../format.js";
import { html } from "../html.js";
import { Card, Empty, Facts, Notice, PagedTable, State, Table, Team } from "../parts.js";
import { changed } from "../route.js";
import { Actions } from "./actions.js";
import { Log } from "./log.js";
import { Members } from "./members.js";

export function JobPage({ page: job, params }) {
  const facts = [
    [
      "Team",
      html`
        <${Team} name=${job.team} />
      `,
    ],
    ["GPUs", job.gpus],
    ["Submitted", ago(job.created)],
    ...(job.deadline
      ? [["Time limit ends", `${until(job.deadline)} (${latest(job.deadline)})`]]
      : []),
    ...job.facts,
    ...(job.start
      ? [
          [
            "Estimated start",
            `${until(job.start)} (${clock(job.start)}), if jobs run to their time limits`,
          ],
        ]
      : []),
  ];
  const log = html`
    <${Log} job=${job} params=${params} />
  `;
  return html`
    <div class="title">
      <div>
        <h1>
          ${job.name}
          <${State} ...${job} />
        </h1>
        <span class="muted">${job.kind} in ${job.namespace}</span>
      </div>
      <${Actions} key=${job.uid} job=${job} />
    </div>
    ${
      job.reason &&
      !(job.error && job.isFinished) &&
      html`
        <${Notice} colour=${job.colour === "yellow" ? "yellow" : ""}>
          ${
            job.isWaiting &&
            html`
              <b>Why it waits:</b>
            `
          }
          ${job.reason}
        <//>
      `
    }
    <div class="card"><${Facts} facts=${facts} /></div>
    ${
      job.error &&
      html`
        <${Card} title=${job.isFinished ? "Error" : "Last error"}>
          <p class="error">${job.error}</p>
          ${
            job.errorLog &&
            html`
              <pre tabindex="0">${job.errorLog}</pre>
            `
          }
        <//>
      `
    }
    ${
      job.members &&
      html`
        <${Members} ...${job.members} params=${params} />
      `
    }
    ${job.members && log}
    ${
      job.history.rows.length > 0 &&
      html`
        <${History} ...${job.history} />
      `
    }
    <${Pods} job=${job} />
    ${!job.members && log}
    ${
      job.outputs.length > 0 &&
      html`
        <${Card} title="Outputs"><${Facts} facts=${job.outputs} /><//>
      `
    }
    ${
      job.links.length > 0 &&
      html`
        <${Card} title="Links">
          <ul class="links">
            ${job.links.map(Link)}
          </ul>
        <//>
      `
    }
  `;
}

/** A cell is text, or text with the style that the command gives it. Headings are bold. */
function History({ title, rows }) {
  const hasHeading = rows[0].every((cell) => Array.isArray(cell) && cell[1] === "bold");
  const titles = hasHeading
    ? rows[0].map(([text]) => text[0] + text.slice(1).toLowerCase())
    : ["When", "State", "Reason"];
  const show = (cell) =>
    Array.isArray(cell)
      ? html`
          <${State} state=${cell[0]} colour=${cell[1]} />
        `
      : cell;
  const columns = titles.map((name, at) => [
    name,
    (row) => show(row[at]),
    name === "Reason" ? "prose" : null,
  ]);
  return html`
    <${Card} title=${title}>
      <${Table} columns=${columns} rows=${rows.slice(hasHeading ? 1 : 0)} />
    <//>
  `;
}

function Pods({ job }) {
  const { pods } = job;
  if (!pods) {
    return html`
      <${Card} title="Pods">
        <${Empty} title="You may not list its pods">
          Ask an administrator for the role view in ${job.namespace}.
        <//>
      <//>
    `;
  }
  if (!pods.total) {
    return html`
      <${Card} title="Pods">
        <p class="muted">
          ${job.isWaiting ? "It gets pods when it is admitted." : "There are none now."}
        </p>
      <//>
    `;
  }
  const has = (field) => pods.rows.some((pod) => pod[field] !== null && pod[field] !== "");
  const columns = [
    ["Pod", (pod) => pod.name, "name"],
    [
      "State",
      (pod) => html`
        <${State} ...${pod} />
      `,
    ],
    has("index") && [
      "Index",
      (pod) => html`
        <a href=${changed({ index: pod.index, block: null, page: null })}>${pod.index}</a>
      `,
    ],
    has("role") && ["Role", (pod) => pod.role],
    ["Attempt", (pod) => pod.attempt],
    [
      "Node",
      (pod) =>
        pod.node
          ? html`
              <a href="#/cluster?node=${encodeURIComponent(pod.node)}">${pod.node}</a>
            `
          : "–",
    ],
  ];
  return html`
    <${Card}
      title="Pods"
      aside=${html`
        <span class="muted">${count(pods.total, "pod")}</span>
      `}
    >
      <${PagedTable} columns=${columns.filter(Boolean)} list=${pods} keyOf=${(pod) => pod.name} />
    <//>
  `;
}

/** Any other scheme, such as javascript:, stays text. */
function Link({ name, uri }) {
  const isWeb = /^https?:\/\//i.test(uri);
  return html`
    <li>
      ${
        isWeb
          ? html`
              <a href=${uri} target="_blank" rel="noreferrer">${name}</a>
            `
          : `${name}: ${uri}`
      }
    </li>
  `;
}
