// A job's log, which follows the job while it runs.

import { request, useIsVisible } from "../api.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../html.js";
import { Card } from "../parts.js";
import { change, jobPath, withParams } from "../route.js";

const MOST_LINES = 2000;
const REDRAW_MS = 200;
const RECONNECT_MS = 3000;
const INTERRUPTED = { number: -1, notice: "The connection was lost. Reconnecting…" };

export function Log({ job, params }) {
  const { attempt, index, role } = params;
  if (job.members && !job.members.chosen) return null;
  const select = (name, title, all, values) => html`
    <label>
      ${title}
      <select
        value=${params[name] ?? ""}
        onChange=${(event) => change({ [name]: event.target.value || null })}
      >
        <option value="">${all}</option>
        ${values.map(
          (value) => html`
            <option value=${value}>${value}</option>
          `,
        )}
      </select>
    </label>
  `;
  const choices = html`
    <span class="keys">
      ${
        !job.members &&
        index &&
        html`
          <button onClick=${() => change({ index: null })}>Index ${index}: show all</button>
        `
      }
      ${job.attempts.length > 1 && select("attempt", "Attempt", "Latest", job.attempts)}
      ${(job.roles.length > 1 || role) && select("role", "Role or container", "Default", job.roles)}
    </span>
  `;
  const flags = Object.entries({ attempt, index }).map(([name, value]) =>
    /^\d+$/.test(value) ? ` --${name} ${value}` : "",
  );
  const path = withParams(`${jobPath(job)}/log`, { attempt, index, role });
  return html`
    <${Card} title=${job.members ? `Log of member ${index}` : "Log"} aside=${choices}>
      <${Lines} key=${`${path} ${job.uid} ${job.isFinished && job.state}`} path=${path} />
      <small>
        A long log is cut to its last lines here. For all of it, run
        <code>
          moorage logs ${job.kind.toLowerCase()}/${job.name} -n ${job.namespace}${flags.join("")}
        </code>
      </small>
    <//>
  `;
}

function Lines({ path }) {
  const { entries, hasEnded, reload } = useLog(path);
  const box = useRef();
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }, [entries]);
  const onScroll = ({ target }) =>
    (isAtEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < 8);
  const remark = hasEnded ? "The log is empty." : "Nothing has been printed yet.";
  const lines = useMemo(
    () =>
      entries.map(({ number, notice, text }) =>
        notice === undefined
          ? html`
              <div key=${number}>${text || " "}</div>
            `
          : html`
              <div key=${number} class="remark">${notice}</div>
            `,
      ),
    [entries],
  );
  return html`
    <div ref=${box} class="log" role="log" tabindex="0" aria-live="off" onScroll=${onScroll}>
      ${lines}
      ${
        !entries.length &&
        html`
          <div class="remark">${remark}</div>
        `
      }
    </div>
    ${
      hasEnded &&
      html`
        <button class="link" onClick=${reload}>Load again</button>
      `
    }
  `;
}

function useLog(path) {
  const [log, setLog] = useState({ entries: [], hasEnded: false });
  const [loads, setLoads] = useState(0);
  const isVisible = useIsVisible();
  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    let [entries, received, timer] = [[], 0, null];
    const show = (hasEnded = false) => {
      clearTimeout(timer);
      timer = null;
      entries = entries.slice(-MOST_LINES);
      if (!stop.signal.aborted) setLog({ entries: [...entries], hasEnded });
    };
    const add = (entry) => {
      entries.push({ ...entry, number: received++ });
      timer ??= setTimeout(show, REDRAW_MS);
    };
    const onError = (error) => {
      if (stop.signal.aborted) return;
      if (error.status) {
        add({ notice: `The log cannot be read. ${error.message}` });
        return show(true);
      }
      // What was read stays in view until a new connection replaces it.
      if (received) show();
      setLog((last) => ({
        entries: [...last.entries.filter((each) => each !== INTERRUPTED), INTERRUPTED],
      }));
      timer = setTimeout(() => setLoads(loads + 1), RECONNECT_MS);
    };
    readLines(path, stop.signal, (line) => add(JSON.parse(line))).then(() => show(true), onError);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path, isVisible, loads]);
  return { ...log, reload: () => setLoads(loads + 1) };
}

async function readLines(path, signal, onLine) {
  const reader = (await request(path, { signal })).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    lines.forEach(onLine);
  }
}
