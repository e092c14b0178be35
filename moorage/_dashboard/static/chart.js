// A chart of Chart.js. A canvas is closed to a keyboard and a screen reader, so each has a table too.

import { html, useEffect, useRef, useState } from "./html.js";
import { teamClass } from "./teams.js";

/** A canvas cannot use the style sheet's variables, so it is given their present values. */
export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export const teamColour = (team) => colour(teamClass(team));

export const axis = (options = {}) => ({
  border: { display: false },
  ...options,
  grid: { color: colour("line"), tickLength: 6, tickColor: "transparent", ...options.grid },
  ticks: { color: colour("muted"), maxRotation: 0, ...options.ticks },
});

export function BarChart({ label, data, options, height, children }) {
  const canvas = useRef();
  const chart = useRef();
  const [showsTable, setShowsTable] = useState(false);
  useEffect(() => {
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    chart.current = new Chart(canvas.current, { type: "bar" });
    return () => chart.current.destroy();
  }, []);
  useEffect(() => {
    const plugins = { legend: { display: false }, ...options.plugins };
    chart.current.data = data;
    chart.current.options = { animation: false, maintainAspectRatio: false, ...options, plugins };
    chart.current.update();
  });
  return html`
    <div class="chart" style=${{ height: `${height}px` }}>
      <canvas ref=${canvas} role="img" aria-label=${label}></canvas>
    </div>
    <details onToggle=${(event) => setShowsTable(event.target.open)}>
      <summary>Show as a table</summary>
      ${showsTable && children}
    </details>
  `;
}
