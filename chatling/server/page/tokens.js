// Show tokens: a reply cut into its tokens, and a panel with the alternatives to the chosen one.

import { $, createElement, setProbability } from "./dom.js";
import { revealNode } from "./scrolling.js";

export const ALTERNATIVES = 5;

const panel = $(".alternatives");
const entries = new WeakMap(); // a token's element -> its logprobs
const hasRoom = matchMedia("(min-width: 36rem) and (min-height: 40rem)"); // for a panel that nobody asked for

function formatPercent(logprob) {
  const value = 100 * Math.exp(logprob);
  if (value < 0.1) return "<0.1%";
  if (value > 99.9) return ">99.9%";
  return `${value.toFixed(1)}%`;
}

export function addToken(article, entry) {
  // A word's space goes before its box, which would else be torn where a line wraps or the script changes direction.
  const space = /^ \S/.test(entry.token) ? " " : "";
  const spelling = entry.token.slice(space.length).replaceAll("\n", "↵");
  const token = setProbability(createElement("span", spelling, "token"), Math.exp(entry.logprob));
  token.tabIndex = article.classList.contains("has-tokens") ? -1 : 0; // Tab stops once a reply; arrows do the rest
  token.title = formatPercent(entry.logprob);
  token.setAttribute("role", "button");
  token.setAttribute("aria-label", `${entry.token.trim() || "space"}, ${token.title}`);
  token.classList.toggle("bytes", /\\x[0-9a-f]{2}/.test(entry.token));
  entries.set(token, entry);
  $(".tokens", article).append(space, token, entry.token.includes("\n") ? "\n" : "");
  article.classList.add("has-tokens");
}

export function finishTokens(article) {
  $(".tokens", article).dir = getComputedStyle($(".text", article)).direction;
  const tokens = [...article.querySelectorAll(".token")];
  closePanel();
  if (!tokens.length || !hasRoom.matches) return;
  const leastLikely = tokens.reduce((a, b) => (entries.get(b).logprob < entries.get(a).logprob ? b : a));
  openPanel(leastLikely);
}

export function closePanel() {
  $(".token[aria-expanded]")?.removeAttribute("aria-expanded");
  panel.hidden = true;
}

function openPanel(token) {
  closePanel();
  token.setAttribute("aria-expanded", true);
  $('[tabindex="0"]', token.parentElement).tabIndex = -1;
  token.tabIndex = 0;
  const chosen = entries.get(token);
  const isChosen = (entry) => entry.token === chosen.token && entry.logprob === chosen.logprob;
  const listed = chosen.top_logprobs.some(isChosen) ? chosen.top_logprobs : [...chosen.top_logprobs, chosen];
  $("ol", panel).replaceChildren(...listed.map((entry) => createAlternativeRow(entry, isChosen(entry))));
  panel.hidden = false;
}

function createAlternativeRow(entry, isChosen) {
  const row = setProbability(createElement("li", "", isChosen ? "chosen" : ""), Math.exp(entry.logprob));
  const spelling = entry.token.replaceAll(" ", "·").replaceAll("\n", "↵") + (isChosen ? " ✓" : "");
  const percent = createElement("span", formatPercent(entry.logprob));
  row.append(createElement("code", spelling), createElement("span", "", "bar"), percent);
  return row;
}

function selectToken({ target }) {
  if (!entries.has(target)) return;
  openPanel(target);
  revealNode(target);
}

$("#log").addEventListener("focusin", selectToken);
$("#log").addEventListener("click", selectToken); // a token that has the focus already
$("button", panel).addEventListener("click", closePanel);

$("#log").addEventListener("keydown", (event) => {
  if (!entries.has(event.target)) return;
  const { previousElementSibling: before, nextElementSibling: after, parentElement: row } = event.target;
  const [left, right] = row.dir === "rtl" ? [after, before] : [before, after];
  const moves = { ArrowLeft: left, ArrowRight: right, Home: row.firstElementChild, End: row.lastElementChild };
  if (event.key in moves) moves[event.key]?.focus();
  else if (event.key === " " || event.key === "Enter") selectToken(event);
  else if (event.key === "Escape") closePanel();
  else return;
  event.preventDefault();
});

$("#show-tokens").addEventListener("change", ({ target }) => {
  document.body.classList.toggle("show-tokens", target.checked);
});
