// Keeping the conversation through a reload. It stays in this tab, and goes when the tab is closed.

import { isBubble } from "./view.js";

const KEY = `chatling:${location.pathname}`;

// A browser that blocks third-party cookies refuses storage to the bubble's frame. The site around it then keeps the
// conversation, and hands it back as the frame's name.
const siteStorage = {
  getItem: () => (isBubble ? window.name : null),
  setItem: (_, text) => isBubble && parent.postMessage({ conversation: text }, "*"), // only allowed sites can frame us
};

function getStorage() {
  try {
    return sessionStorage;
  } catch {
    return siteStorage;
  }
}

export function loadState() {
  try {
    return JSON.parse(getStorage().getItem(KEY)) ?? {};
  } catch {
    return {};
  }
}

export function saveState(state) {
  const omitTokens = (key, value) => (key === "tokens" ? [] : value); // they take most of the room
  if (!tryStoreText(JSON.stringify(state))) tryStoreText(JSON.stringify(state, omitTokens));
}

function tryStoreText(text) {
  try {
    getStorage().setItem(KEY, text);
    return true;
  } catch {
    return false; // it is full
  }
}
