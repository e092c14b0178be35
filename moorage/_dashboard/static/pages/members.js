// The map of an array's members. A large array is first shown in blocks, of which one is opened.

import { number } from "../format.js";
import { moveWithArrows } from "../grid.js";
import { html } from "../html.js";
import { Card, Facts, State } from "../parts.js";
import { changed } from "../route.js";

const MOST_CELLS = 1000;
const BLOCK = 100;
// By the letter that the server sends. A block takes the first of these that any of its members has.
const STATES = {
  f: ["Failed", "red"],
  r: ["Running", "cyan"],
  w: ["Waiting", ""],
  a: ["Aborted", "yellow"],
  s: ["Succeeded", "green"],
  "-": ["Not selected", ""],
};

const linkTo = (index) => changed({ index, block: null, page: null, attempt: null, role: null });
const range = (start, stop) => Array.from({ length: stop - start }, (_, at) => start + at);

export function Members({ states, chosen, params }) {
  const isLarge = states.length > MOST_CELLS;
  const blocks = Math.ceil(states.length / BLOCK);
  const notable = chosen?.index ?? Math.max(states.indexOf("f"), 0);
  const block = Math.min(
    /^\d+$/.test(params.block) ? Number(params.block) : Math.floor(notable / BLOCK),
    blocks - 1,
  );
  const [start, stop] = isLarge
    ? [block * BLOCK, Math.min((block + 1) * BLOCK, states.length)]
    : [0, states.length];

  const member = (index) => ({
    letter: states[index],
    name: `Member ${index}`,
    href: linkTo(index),
    isChosen: index === chosen?.index,
  });
  const ofBlock = (at) => {
    const letters = states.slice(at * BLOCK, (at + 1) * BLOCK);
    const name = `Members ${at * BLOCK} to ${at * BLOCK + letters.length - 1}`;
    return {
      letter: Object.keys(STATES).find((each) => letters.includes(each)),
      name,
      href: changed({ block: at }),
      isChosen: at === block,
    };
  };
  const key = ([letter, [name]]) => {
    const members = states.split(letter).length - 1;
    return (
      members > 0 &&
      html`
        <span class="team">
          <i class="member ${letter}"></i>
          ${name}
          <b>${number(members)}</b>
        </span>
      `
    );
  };
  const later = states.indexOf("f", chosen ? chosen.index + 1 : 0);
  const nextFailed = later < 0 ? states.indexOf("f") : later;
  return html`
    <${Card}
      title="Members"
      aside=${html`
        <span class="keys">${Object.entries(STATES).map(key)}</span>
      `}
    >
      ${
        isLarge &&
        html`
          <small>Each square is ${BLOCK} members, and is red if any has failed.</small>
          <${MemberGrid} cells=${range(0, blocks).map(ofBlock)} />
          <small>Members ${start} to ${stop - 1}</small>
        `
      }
      <${MemberGrid} cells=${range(start, stop).map(member)} />
      <div class="title">
        ${
          chosen
            ? html`
                <h3>
                  Member ${chosen.index}
                  <${MemberState} letter=${states[chosen.index]} />
                </h3>
              `
            : html`
                <p class="muted">Choose a member to see its parameters and its log.</p>
              `
        }
        ${
          nextFailed >= 0 &&
          nextFailed !== chosen?.index &&
          html`
            <a class="button" href=${linkTo(nextFailed)}>
              ${chosen ? "Next" : "First"} failed member
            </a>
          `
        }
      </div>
      ${
        chosen?.params.length > 0 &&
        html`
          <${Facts}
            facts=${chosen.params.map(([name, value]) => [
              name,
              html`
                <code>${value}</code>
              `,
            ])}
          />
        `
      }
      ${
        chosen?.error &&
        html`
          <p class="error">${chosen.error}</p>
        `
      }
    <//>
  `;
}

function MemberState({ letter }) {
  const [state, colour] = STATES[letter];
  return html`
    <${State} state=${state} colour=${colour} />
  `;
}

function MemberGrid({ cells }) {
  const tabStop = cells.find((cell) => cell.isChosen) ?? cells[0];
  const link = (cell) => {
    const words = `${cell.name}: ${STATES[cell.letter][0]}`;
    return html`
      <a
        class="member ${cell.letter}"
        href=${cell.href}
        title=${words}
        aria-label=${words}
        aria-current=${cell.isChosen}
        tabindex=${cell === tabStop ? 0 : -1}
      ></a>
    `;
  };
  return html`
    <div class="members" onKeyDown=${moveWithArrows}>${cells.map(link)}</div>
  `;
}
