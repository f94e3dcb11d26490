// Builds elements from text. Nothing on the page is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

// A `key` tells a list's items apart when they move. Children that are null or false are left out.
export function element(tag, { key, style, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  if (key != null) made.dataset.key = key;
  Object.assign(made.style, style);
  made.append(...children.filter((child) => child != null && child !== false));
  return made;
}

export const note = (...children) => element("p", { className: "note" }, ...children);

// Changes only what differs, so that focus, a selection and an open menu outlast a poll.
export function update(parent, ...children) {
  const fresh = [...element("div", {}, ...children).childNodes];
  const unused = new Set(parent.childNodes);
  const kept = fresh.map((node) => {
    const old = unused.values().find((old) => isSame(old, node));
    unused.delete(old);
    return old ? patch(old, node) : node;
  });
  const focused = document.activeElement;
  for (const old of unused) old.remove();
  kept.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
  // An element that has moved has lost the focus.
  if (focused !== document.activeElement && parent.contains(focused))
    focused.focus({ preventScroll: true });
}

const isSame = (a, b) => a.nodeName === b.nodeName && a.dataset?.key === b.dataset?.key;

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    // The page's policy lets a script set a style only as a property.
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value == null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  update(old, ...fresh.childNodes);
  return old;
}

// Buttons of which one is pressed. Each of `choices` is a value and its label.
export function choice(id, choices, current, choose) {
  const button = ([value, label]) =>
    element(
      "button",
      { key: value, ariaPressed: value === current, onclick: () => choose(value) },
      label,
    );
  update(byId(id), ...choices.map(button));
}
