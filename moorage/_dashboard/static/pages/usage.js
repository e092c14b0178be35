// GPU-hours by day and by team.

import { axis, BarChart, colour, teamColour } from "../chart.js";
import { number, sum } from "../format.js";
import { html } from "../html.js";
import { Card, Empty, Table, Team, legendKey } from "../parts.js";

const MOST_TEAMS = 8;
const TITLE = "GPU-hours by day";

/** `teams` are pairs of a name and the hours of each day, with the largest user first. */
export function Usage({ days, teams, mayRead }) {
  if (!teams.length) {
    const empty = mayRead
      ? html`
          <${Empty} title=${`No GPU was used in the last ${days.length} days`}>
            For CPUs and memory, run
            <code>moorage usage</code>
            .
          <//>
        `
      : html`
          <${Empty} title="You may not read QueueReports">
            They hold the record of use. Ask an administrator for the role view.
          <//>
        `;
    return html`
      <${Card} title=${TITLE}>${empty}<//>
    `;
  }
  const [named, others] = [teams.slice(0, MOST_TEAMS), teams.slice(MOST_TEAMS)];
  const datasets = named.map(([label, data]) => ({
    label,
    data,
    backgroundColor: teamColour(label),
  }));
  if (others.length) {
    const data = days.map((_, day) => sum(others, ([, hours]) => hours[day]));
    datasets.push({ label: "Other teams", data, backgroundColor: colour("muted") });
  }
  const labels = days.map((day) =>
    new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" }),
  );
  const options = {
    interaction: { mode: "index", intersect: false },
    scales: {
      x: axis({
        stacked: true,
        grid: { display: false },
        ticks: { maxTicksLimit: 10, autoSkipPadding: 16 },
      }),
      y: axis({ stacked: true, ticks: { maxTicksLimit: 6 } }),
    },
  };
  const columns = [
    ["Day (UTC)", (day) => days[day]],
    ...datasets.map(({ label, data }) => [label, (day) => number(data[day]), "number"]),
  ];
  return html`
    <${Card}
      title=${TITLE}
      aside=${html`
        <span class="muted">The last ${days.length} days, in UTC</span>
      `}
    >
      <div class="legend">
        ${named.map(
          ([name, hours]) => html`
            <span class="chip">
              <${Team} name=${name} />
              <b>${number(sum(hours))}</b>
            </span>
          `,
        )}
        ${
          others.length > 0 &&
          html`
            <span class="chip neutral">${legendKey("own", "Other teams")}</span>
          `
        }
      </div>
      <${BarChart} label=${TITLE} data=${{ labels, datasets }} options=${options} height=${220}>
        <${Table} columns=${columns} rows=${[...days.keys()].reverse()} />
      <//>
    <//>
  `;
}
