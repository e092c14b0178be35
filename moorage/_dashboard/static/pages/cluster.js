// Each node's GPUs. What is used comes first in a node, so what is free makes a ragged edge.

import { count, latest, number, sum } from "../format.js";
import { moveWithArrows } from "../grid.js";
import { html, useEffect, useRef } from "../html.js";
import {
  Card,
  Empty,
  HOW_TO_SUBMIT,
  JobLink,
  Notice,
  Table,
  Team,
  TEAM_COLUMN,
  legendKey,
} from "../parts.js";
import { change, changed } from "../route.js";
import { teamClass } from "../teams.js";
import { Teams } from "./queue.js";

const MOST_NAMED = 128; // With more nodes than this, they are drawn small and without names.
const MOST_CELLS = 16; // A node with more devices than this gets a bar in place of a cell for each.
const MOST_IN_LEGEND = 12;

const usedOf = (node) => sum(node.used, ([, gpus]) => gpus);
const freeOf = (node) => (node.problem ? 0 : node.free);
const isIdle = (node) => !node.problem && !node.used.length;

export function ClusterPage({ page, params }) {
  const nodes = page.groups.flatMap(([, members]) => members);
  const chosen = nodes.find((node) => node.name === params.node);
  return html`
    <h1>Cluster</h1>
    ${
      params.node &&
      !chosen &&
      html`
        <${Notice}>
          The node ${params.node} is not shown, since
          ${page.whole ? "it offers no GPU or is gone" : "none of your pods holds a GPU there"}.
        <//>
      `
    }
    ${
      page.teams.length > 0 &&
      html`
        <${Teams} page=${page} showsAll=${params.teams === "all"} />
      `
    }
    ${
      page.whole &&
      nodes.length > 0 &&
      html`
        <${Totals} nodes=${nodes} />
      `
    }
    <${Card}
      title=${page.whole ? "GPUs by node" : "Your GPUs by node"}
      aside=${html`
        <${GroupBy} page=${page} />
      `}
    >
      ${
        nodes.length
          ? html`
              <${Legend}
                nodes=${nodes}
                isWhole=${page.whole}
                team=${params.team}
                showsAll=${params.teams === "all"}
              />
              <${Groups} page=${page} nodes=${nodes} chosen=${chosen} team=${params.team} />
            `
          : html`
              <${NoNodes} page=${page} />
            `
      }
    <//>
    ${
      page.reservations.length > 0 &&
      html`
        <${Reservations} reservations=${page.reservations} />
      `
    }
    ${
      !page.whole &&
      html`
        <${PartialView} page=${page} />
      `
    }
    ${
      chosen &&
      html`
        <${ChosenNode} node=${chosen} page=${page} />
      `
    }
  `;
}

function PartialView({ page }) {
  const what = page.mayListNodes ? "the pods of other namespaces" : "nodes";
  return html`
    <${Notice}>
      You may not list ${what}, so this page shows where your own pods run, and not what is free.
      For the whole cluster, ask an administrator for the right to list and watch nodes and pods.
      <a href="#/queue">See what waits, and why</a>
      .
    <//>
  `;
}

function NoNodes({ page }) {
  if (page.whole) {
    return html`
      <${Empty} title="No node offers a GPU">
        Check that the device plugin runs, with
        <code>kubectl describe nodes</code>
        . For a sandbox with GPUs, run
        <code>moorage sandbox --gpus 8</code>
        .
      <//>
    `;
  }
  return page.mayListPods
    ? html`
        <${Empty} title="None of your pods holds a GPU">${HOW_TO_SUBMIT}<//>
      `
    : html`
        <${Empty} title="You may not list pods">
          Ask an administrator for the role view in your namespace.
        <//>
      `;
}

function Totals({ nodes }) {
  const total = sum(nodes, (node) => node.gpus);
  const [used, free] = [sum(nodes, usedOf), sum(nodes, freeOf)];
  const idle = nodes.filter(isIdle);
  const scattered = free - sum(idle, freeOf);
  const reserved = sum(
    nodes.filter((node) => node.reserved),
    freeOf,
  );
  const reservedScattered =
    reserved -
    sum(
      idle.filter((node) => node.reserved),
      freeOf,
    );
  const unusable = sum(nodes, (node) => node.free) - free;
  const most = nodes.reduce((best, node) => Math.max(best, freeOf(node)), 0);
  const tiles = [
    [
      "In use",
      `${number(used)} of ${number(total)}`,
      `${Math.round((100 * used) / total)}% of the GPUs on ${count(nodes.length, "node")}`,
    ],
    [
      "Free",
      number(free),
      [`at most ${most} on one node`, reserved && `${number(reserved)} reserved`]
        .filter(Boolean)
        .join(", "),
    ],
    [
      "Idle nodes",
      number(idle.length),
      idle.length ? `with ${count(sum(idle, freeOf), "GPU")}` : "no node has all its GPUs free",
    ],
    [
      "Fragmented",
      number(scattered),
      `free on partly used nodes${reservedScattered ? `, ${number(reservedScattered)} reserved` : ""}`,
    ],
    ...(unusable
      ? [["Unusable", number(unusable), "on nodes that are cordoned or not ready"]]
      : []),
  ];
  return html`
    <dl class="tiles">
      ${tiles.map(
        ([name, value, remark]) => html`
          <div class="card">
            <dt>${name}</dt>
            <dd>
              <b>${value}</b>
              <small>${remark}</small>
            </dd>
          </div>
        `,
      )}
    </dl>
  `;
}

function GroupBy({ page }) {
  if (!page.labels.length) return null;
  return html`
    <label>
      Group by
      <select value=${page.groupBy} onChange=${(event) => change({ by: event.target.value })}>
        <option value="">Nothing</option>
        ${page.labels.map(
          (label) => html`
            <option value=${label}>${label}</option>
          `,
        )}
      </select>
    </label>
  `;
}

function Legend({ nodes, isWhole, team, showsAll }) {
  // The chosen team is always listed, since choosing it again is the way back.
  const gpus = new Map(team ? [[team, 0]] : []);
  for (const [name, held] of nodes.flatMap((node) => node.used))
    gpus.set(name, (gpus.get(name) ?? 0) + held);
  const teams = [...gpus].sort((a, b) => b[1] - a[1] || a[0].localeCompare(b[0]));
  const shown = teams.filter(([name], at) => showsAll || at < MOST_IN_LEGEND || name === team);
  const more = teams.length - shown.length;
  return html`
    <div class="legend">
      ${shown.map(
        ([name, held]) => html`
          <a
            key=${name}
            class="chip"
            href=${changed({ team: name === team ? null : name })}
            aria-current=${name === team}
          >
            <${Team} name=${name} />
            <b>${number(held)}</b>
          </a>
        `,
      )}
      ${
        !teams.length &&
        html`
          <p class="muted">No job holds a GPU. ${HOW_TO_SUBMIT}</p>
        `
      }
      ${
        more > 0 &&
        html`
          <a href=${changed({ teams: "all" })}>Show ${count(more, "more team")}</a>
        `
      }
      ${
        isWhole &&
        html`
          <span class="keys">
            ${legendKey("free", "Free, idle node")}
            ${legendKey("free scattered", "Free, fragmented")}
            ${legendKey("free reserved", "Reserved")}
            ${nodes.some((node) => node.problem) && legendKey("unusable", "Unusable")}
          </span>
        `
      }
      ${
        !isWhole &&
        nodes.some((node) => node.reserved) &&
        html`
          <span class="keys">${legendKey("reservation", "On a node that is reserved")}</span>
        `
      }
    </div>
  `;
}

function Groups({ page, nodes, chosen, team }) {
  const map = useRef();
  useEffect(() => {
    // A link from a job's page may name a node that is far down.
    map.current.querySelector('[aria-current="true"]')?.scrollIntoView({ block: "center" });
  }, []);
  const group = ([name, members]) => html`
    <section key=${name} class="group">
      ${
        page.groupBy &&
        html`
          <h3>
            <span>${name || "Without the label"}</span>
            <small>
              ${number(sum(members, freeOf))} of ${number(sum(members, (node) => node.gpus))} free
            </small>
          </h3>
        `
      }
      <div class="nodes">
        ${members.map(
          (node) => html`
            <${Node}
              key=${node.name}
              node=${node}
              team=${team}
              isChosen=${node === chosen}
              isTabStop=${node === (chosen ?? nodes[0])}
            />
          `,
        )}
      </div>
    </section>
  `;
  const kinds = [
    nodes.length > MOST_NAMED && "dense",
    page.groups.length === 1 && "single",
    !page.whole && "partial",
  ];
  return html`
    <div ref=${map} class="groups ${kinds.filter(Boolean).join(" ")}" onKeyDown=${moveWithArrows}>
      ${page.groups.map(group)}
    </div>
  `;
}

function describe(node) {
  const used = node.used.map(([team, gpus]) => `${gpus} used by ${team}`);
  return [...used, node.free && `${node.free} free`, node.reserved && "reserved", node.problem]
    .filter(Boolean)
    .join(", ");
}

function Node({ node, team, isChosen, isTabStop }) {
  const free = node.problem
    ? "unusable"
    : `free ${node.reserved ? "reserved" : node.used.length ? "scattered" : ""}`;
  const parts = node.used.map(([name, gpus]) => [
    `${teamClass(name)} ${team && team !== name ? "faded" : ""}`,
    gpus,
  ]);
  const cells = [...parts, [`${free} ${team ? "faded" : ""}`, node.free]].flatMap(([kind, gpus]) =>
    node.gpus <= MOST_CELLS && gpus <= MOST_CELLS
      ? Array.from(
          { length: gpus },
          () => html`
            <i class=${kind}></i>
          `,
        )
      : gpus > 0 &&
        html`
          <i class=${kind} style=${{ flexGrow: gpus }}></i>
        `,
  );
  const words = `${node.name}: ${describe(node)}`;
  return html`
    <a
      class="node ${node.reserved ? "is-reserved" : ""}"
      href=${changed({ node: isChosen ? null : node.name })}
      title=${words}
      aria-label=${words}
      aria-current=${isChosen}
      tabindex=${isTabStop ? 0 : -1}
    >
      <span class="name">${node.name}</span>
      <span class="gpus">${cells}</span>
    </a>
  `;
}

function Reservations({ reservations }) {
  const columns = [
    [
      "For",
      (each) => html`
        <${JobLink} job=${each} />
      `,
      "name",
    ],
    TEAM_COLUMN,
    ["Nodes", (each) => number(each.nodes), "number"],
    [
      "Starts",
      (each) => (each.start ? `by ${latest(each.start)}` : "when the jobs in its way end"),
    ],
  ];
  return html`
    <${Card} title="Reservations"><${Table} columns=${columns} rows=${reservations} /><//>
  `;
}

function ChosenNode({ node, page }) {
  const columns = [
    [
      "Job",
      (pod) =>
        pod.job
          ? html`
              <${JobLink} job=${pod.job} />
            `
          : html`
              ${pod.name}
              <small>Pod in ${pod.namespace}</small>
            `,
      "name",
    ],
    TEAM_COLUMN,
    ["GPUs", (pod) => pod.gpus, "number"],
  ];
  const reservations = page.reservations.filter((each) => each.hasChosen);
  useEffect(() => {
    const closeOnEscape = (event) => event.key === "Escape" && change({ node: null });
    addEventListener("keydown", closeOnEscape);
    return () => removeEventListener("keydown", closeOnEscape);
  }, []);
  return html`
    <aside class="panel">
      <${Card}
        title=${node.name}
        aside=${html`
          <a class="button" href=${changed({ node: null })}>Close</a>
        `}
      >
        <p class="muted">${describe(node)}</p>
        ${reservations.map(
          (each) => html`
            <p>
              Reserved for
              <${JobLink} job=${each} />
            </p>
          `,
        )}
        ${
          page.pods.length > 0 &&
          html`
            <${Table} columns=${columns} rows=${page.pods} />
          `
        }
      <//>
    </aside>
  `;
}
