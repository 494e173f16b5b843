// Text only ever enters the page through textContent and append, so none of it can become HTML.

export const $ = (selector, within = document) => within.querySelector(selector);

export function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Sets the length of a node's bar, or the colour of a token.
export function setProbability(node, probability) {
  node.style.setProperty("--probability", `${(100 * probability).toFixed(1)}%`);
  return node;
}
