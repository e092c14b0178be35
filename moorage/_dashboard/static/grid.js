// A map of many links takes one stop of the Tab key, and the arrow keys move within it.

/** Handles `keydown` on the element that holds the links. */
export function moveWithArrows(event) {
  const links = [...event.currentTarget.querySelectorAll("a")];
  const at = links.indexOf(event.target);
  if (at < 0 || event.altKey || event.metaKey) return;
  const from = event.target.getBoundingClientRect();
  const isInColumn = (link) => {
    const box = link.getBoundingClientRect();
    return box.top !== from.top && Math.abs(box.left - from.left) < from.width / 2;
  };
  const target = {
    ArrowLeft: () => links[at - 1],
    ArrowRight: () => links[at + 1],
    ArrowUp: () => links.slice(0, at).findLast(isInColumn),
    ArrowDown: () => links.slice(at + 1).find(isInColumn),
    Home: () => links[0],
    End: () => links.at(-1),
  }[event.key]?.();
  if (target) {
    event.preventDefault();
    target.focus();
  }
}
