// Abort, suspend, resume and retry. Those that lose work ask first.

import { request } from "../api.js";
import { html, useEffect, useRef, useState } from "../html.js";
import { Notice } from "../parts.js";
import { jobPath, withParams } from "../route.js";

const TITLES = { abort: "Abort", suspend: "Suspend", resume: "Resume", retry: "Retry" };
const LOSSES = {
  abort:
    "It stops for good, and what its pods have not saved is lost. Its record stays, and it can be retried as a new job.",
  suspend:
    "Its pods stop, and what they have not saved is lost. When you resume it, it waits in the queue again.",
};

export function Actions({ job }) {
  const [asked, setAsked] = useState(null);
  const [isBusy, setIsBusy] = useState(false);
  const [remark, setRemark] = useState(null);

  async function act(action) {
    if (isBusy) return;
    setAsked(null);
    setIsBusy(true);
    setRemark(null);
    try {
      const path = withParams(`${jobPath(job)}/${action}`, { uid: job.uid });
      const { created, changed } = await (await request(path, { method: "POST" })).json();
      if (created) location.hash = jobPath(created);
      else if (!changed) setRemark("Nothing was changed, since the job had moved on.");
    } catch (error) {
      setRemark(`${TITLES[action]} failed: ${error.message}`);
    }
    setIsBusy(false);
  }

  // A job that waits may have been admitted since the page last heard of it, so it is asked about too.
  const button = (action) => html`
    <button
      key=${action}
      class=${action === "abort" ? "danger" : ""}
      aria-disabled=${isBusy}
      onClick=${() => (action in LOSSES ? setAsked(action) : act(action))}
    >
      ${TITLES[action]}
    </button>
  `;
  return html`
    <div class="actions">${job.actions.map(button)}</div>
    ${
      remark &&
      html`
        <${Notice} colour="red">${remark}<//>
      `
    }
    ${
      asked &&
      html`
        <${Confirmation}
          action=${asked}
          job=${job}
          onConfirm=${() => act(asked)}
          onClose=${() => setAsked(null)}
        />
      `
    }
  `;
}

function Confirmation({ action, job, onConfirm, onClose }) {
  const dialog = useRef();
  useEffect(() => dialog.current.showModal(), []);
  const confirm = () => {
    dialog.current.close();
    onConfirm();
  };
  return html`
    <dialog ref=${dialog} onClose=${onClose} aria-labelledby="question">
      <h2 id="question">${TITLES[action]} ${job.name}?</h2>
      <p>${LOSSES[action]}</p>
      <div class="actions">
        <button autofocus onClick=${() => dialog.current.close()}>Cancel</button>
        <button class="danger solid" onClick=${confirm}>${TITLES[action]}</button>
      </div>
    </dialog>
  `;
}
