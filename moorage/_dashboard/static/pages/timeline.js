// The running jobs from their starts to their time limits, and the reservations that follow.

import { axis, BarChart, colour, teamColour } from "../chart.js";
import { clock, count, latest, now } from "../format.js";
import { html } from "../html.js";
import {
  Card,
  Empty,
  GPUS_COLUMN,
  HOW_TO_SUBMIT,
  JOB_COLUMN,
  Table,
  TEAM_COLUMN,
  legendKey,
} from "../parts.js";
import { jobPath } from "../route.js";

const STEPS_MIN = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080, 43200];
const MOST_TICKS = 8;
const NARROW_PX = 640; // A narrower chart has room for only every second label.
const ROW_PX = 24;
const LONGEST_LABEL = 24;

const startInWords = (bar) =>
  bar.start
    ? bar.reserved
      ? `reserved from ${latest(bar.start)}`
      : clock(bar.start)
    : bar.reserved
      ? "reserved, with no known start"
      : "now";
const endInWords = (bar) =>
  bar.end ? `by ${latest(bar.end)}` : bar.reserved ? "–" : "no time limit";

export function Timeline({ bars, more, hasWaiting }) {
  if (!bars.length)
    return html`
      <${Card} title="Timeline">
        <${Empty} title="No job is running">
          ${hasWaiting ? "The reasons above say what each job waits for." : HOW_TO_SUBMIT}
        <//>
      <//>
    `;

  // The axis is in minutes from now.
  const present = now();
  const minutes = (time) => (time - present) / 60;
  const times = [
    0,
    ...bars
      .flatMap((bar) => [bar.start, bar.end])
      .filter(Boolean)
      .map(minutes),
  ];
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const step =
    STEPS_MIN.find((each) => (last - first) / each <= MOST_TICKS - 2) ?? STEPS_MIN.at(-1);
  const [min, max] = [Math.floor(first / step) * step, (Math.floor(last / step) + 2) * step];

  const series = (span, style) => ({
    data: bars.map(span),
    grouped: false,
    borderSkipped: false,
    borderRadius: 3,
    barPercentage: 0.85,
    ...style,
  });
  const shade = (alpha) => bars.map((bar) => teamColour(bar.team) + alpha);
  const datasets = [
    series((bar) => (bar.reserved ? null : [minutes(bar.start ?? present), 0]), {
      backgroundColor: shade(""),
      minBarLength: 3,
    }),
    series((bar) => (bar.reserved || !bar.end ? null : [0, minutes(bar.end)]), {
      backgroundColor: shade("80"),
    }),
    series((bar) => (bar.reserved || bar.end ? null : [0, max]), { backgroundColor: shade("26") }),
    series(
      (bar) => (bar.reserved ? [bar.start ? minutes(bar.start) : max - step / 2, max] : null),
      {
        backgroundColor: colour("reserved") + "26",
        borderColor: colour("reserved"),
        borderWidth: 1.5,
      },
    ),
  ];
  const label = (bar) =>
    bar.name.length > LONGEST_LABEL ? `${bar.name.slice(0, LONGEST_LABEL - 1)}…` : bar.name;
  const options = {
    indexAxis: "y",
    interaction: { mode: "nearest", axis: "y", intersect: false },
    onClick: (_, [hit]) => hit && (location.hash = jobPath(bars[hit.index])),
    scales: {
      x: axis({
        min,
        max,
        grid: { color: ({ tick }) => colour(tick?.value === 0 ? "text" : "line") },
        ticks: {
          stepSize: step,
          autoSkip: false, // Chart.js would as soon skip "now" as any other.
          callback(offset) {
            return this.chart.width < NARROW_PX && offset % (2 * step)
              ? null
              : offsetInWords(offset);
          },
        },
      }),
      y: axis({ grid: { display: false }, ticks: { color: colour("text"), autoSkip: false } }),
    },
    plugins: {
      tooltip: {
        displayColors: false,
        filter: (_, at) => at === 0,
        callbacks: {
          title: ([item]) => item && `${bars[item.dataIndex].name} (${bars[item.dataIndex].team})`,
          label: ({ dataIndex }) => [
            `GPUs: ${bars[dataIndex].gpus}`,
            `Start: ${startInWords(bars[dataIndex])}`,
            `End: ${endInWords(bars[dataIndex])}`,
          ],
        },
      },
    },
  };
  const legend = html`
    <span class="keys neutral">
      ${legendKey("own", "Has run")} ${legendKey("may-run", "Until its time limit")}
      ${legendKey("endless", "No time limit")} ${legendKey("reservation", "Reserved")}
    </span>
  `;
  const columns = [
    JOB_COLUMN,
    TEAM_COLUMN,
    GPUS_COLUMN,
    ["Start", startInWords],
    ["End", endInWords],
  ];
  return html`
    <${Card} title="Timeline" aside=${legend}>
      <${BarChart}
        label="Running jobs and reservations over time"
        data=${{ labels: bars.map(label), datasets }}
        options=${options}
        height=${bars.length * ROW_PX + 40}
      >
        <${Table} columns=${columns} rows=${bars} keyOf=${jobPath} />
      <//>
      ${
        more > 0 &&
        html`
          <small>
            These end soonest.
            <a href="#/jobs?state=Running">See ${count(more, "more running job")}</a>
            .
          </small>
        `
      }
    <//>
  `;
}

function offsetInWords(minutes) {
  if (minutes === 0) return "now";
  const [size, unit] = [
    [1440, "d"],
    [60, "h"],
    [1, "min"],
  ].find(([each]) => minutes % each === 0) ?? [1, "min"];
  return `${minutes > 0 ? "+" : "−"}${Math.abs(minutes) / size} ${unit}`;
}
