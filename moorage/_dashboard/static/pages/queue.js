// The teams and the jobs that wait.

import { count, duration, now, number, until, clock } from "../format.js";
import { html } from "../html.js";
import {
  Card,
  Empty,
  GPUS_COLUMN,
  HOW_TO_SUBMIT,
  JOB_COLUMN,
  PagedTable,
  REASON_COLUMN,
  STATE_COLUMN,
  Team,
  TEAM_COLUMN,
  legendKey,
} from "../parts.js";
import { changed } from "../route.js";
import { teamClass } from "../teams.js";
import { Timeline } from "./timeline.js";
import { Usage } from "./usage.js";

const FIRST_TEAMS = 12;

export function QueuePage({ page, params }) {
  return html`
    <h1>Queue</h1>
    <${Teams} page=${page} showsAll=${params.teams === "all"} />
    <${Waiting} list=${page.waiting} footnotes=${page.footnotes} />
    ${
      page.held.total > 0 &&
      html`
        <${Card}
          title="Not in the queue yet"
          aside=${html`
            <span class="muted">${count(page.held.total, "job")}</span>
          `}
        >
          <${PagedTable}
            columns=${[JOB_COLUMN, TEAM_COLUMN, STATE_COLUMN, GPUS_COLUMN, REASON_COLUMN]}
            list=${page.held}
            param="held"
          />
        <//>
      `
    }
    <${Timeline} ...${page.timeline} hasWaiting=${page.waiting.total + page.held.total > 0} />
    <${Usage} ...${page.usage} mayRead=${page.mayReadReports} />
  `;
}

export function Teams({ page, showsAll }) {
  if (!page.teams.length) {
    const empty = page.mayReadReports
      ? html`
          <${Empty} title="No team yet">
            A namespace becomes a team with its first job. To give a team a guarantee, create a
            Queue.
          <//>
        `
      : html`
          <${Empty} title="You may not read QueueReports">
            Ask an administrator to run
            <code>moorage install</code>
            , and for the role view.
          <//>
        `;
    return html`
      <${Card} title="Teams">${empty}<//>
    `;
  }
  // All bars of one resource have the same scale, so that teams can be compared.
  const scale = new Map();
  for (const { resource, used, guarantee } of page.teams.flatMap((team) => team.quotas)) {
    scale.set(resource, Math.max(scale.get(resource) ?? 1, used, guarantee));
  }
  const isCut = !showsAll && page.teams.length > FIRST_TEAMS;
  const shown = isCut
    ? page.teams.toSorted((a, b) => (b.share ?? 0) - (a.share ?? 0)).slice(0, FIRST_TEAMS)
    : page.teams;
  const legend = html`
    <span class="keys neutral">
      ${legendKey("own", "Within the guarantee")} ${legendKey("borrowed", "Borrowed")}
      ${legendKey("unused", "Guaranteed, unused")}
    </span>
  `;
  return html`
    <${Card} title="Teams" aside=${legend}>
      <ul class="teams">
        ${shown.map(
          (team) => html`
            <${TeamRow} key=${team.name} team=${team} scale=${scale} />
          `,
        )}
      </ul>
      ${
        isCut &&
        html`
          <p>
            <a href=${changed({ teams: "all" })}>Show all ${count(page.teams.length, "team")}</a>
          </p>
        `
      }
    <//>
  `;
}

function TeamRow({ team, scale }) {
  const about = [
    `weight ${number(team.weight)}`,
    team.share !== null && `recent share ${Math.round(100 * team.share)}%`,
    team.waiting > 0 && `${number(team.waiting)} waiting`,
    team.paused && "paused",
  ];
  const bar = ({ resource, label, words, used, guarantee }) => {
    const parts = {
      own: Math.min(used, guarantee),
      borrowed: used - guarantee,
      unused: guarantee - used,
    };
    const width = (amount) => ({ width: `${(100 * amount) / scale.get(resource)}%` });
    return html`
      <div class="quota">
        <div class="bar ${teamClass(team.name)}">
          ${Object.entries(parts).map(
            ([kind, amount]) =>
              amount > 0 &&
              html`
                <i class=${kind} style=${width(amount)}></i>
              `,
          )}
        </div>
        <small>${label}: ${words}</small>
      </div>
    `;
  };
  return html`
    <li>
      <div>
        <b><${Team} name=${team.name} /></b>
        <small>${about.filter(Boolean).join(", ")}</small>
      </div>
      <div>
        ${
          team.quotas.length
            ? team.quotas.map(bar)
            : html`
                <small>It uses nothing, and has no guarantee.</small>
              `
        }
        ${team.problems.map(
          (problem) => html`
            <small class="red">${problem}</small>
          `,
        )}
      </div>
    </li>
  `;
}

function Waiting({ list, footnotes }) {
  const columns = [
    ["Position", (job) => (job.cannotStart ? "–" : (job.position ?? "?")), "number"],
    JOB_COLUMN,
    TEAM_COLUMN,
    GPUS_COLUMN,
    ["Priority", (job) => job.priority, "number"],
    ["Waited", (job) => (job.since ? duration(now() - job.since) : "–"), "number"],
    [
      "Estimated start",
      (job) =>
        job.start
          ? html`
              ${until(job.start)}
              <small>${clock(job.start)}</small>
            `
          : job.cannotStart
            ? "Cannot start"
            : "?",
      "short",
    ],
    REASON_COLUMN,
  ];
  return html`
    <${Card}
      title="Waiting"
      aside=${
        list.total > 0 &&
        html`
          <span class="muted">${count(list.total, "job")}, in the order of the whole cluster</span>
        `
      }
    >
      ${
        list.total
          ? html`
              <${PagedTable} columns=${columns} list=${list} />
            `
          : html`
              <${Empty} title="No job is waiting">${HOW_TO_SUBMIT}<//>
            `
      }
      ${
        footnotes.length > 0 &&
        html`
          <div>
            ${footnotes.map(
              (note) => html`
                <small>${note}.</small>
              `,
            )}
          </div>
        `
      }
    <//>
  `;
}
