// Showing the conversation. An exchange is { question, text, tokens, confidence, declined, cutOff, suggestions }.

import { $, createElement, setProbability } from "./dom.js";
import { addToken, closePanel, finishTokens } from "./tokens.js";
import { isOwner } from "./view.js";

export function addQuestion(question) {
  const article = $("#exchange").content.firstElementChild.cloneNode(true);
  $(".question", article).textContent = question;
  $("#log").append(article);
  return article;
}

export function addToReply(article, text, tokens) {
  if (text) $(".text", article).append(text);
  for (const entry of tokens) addToken(article, entry);
}

// `examples` stand in for the suggestions of a declined reply that has none.
export function finishReply(article, { confidence, declined, cutOff, suggestions }, examples) {
  const notes = [];
  if (isOwner) notes.push(`Confidence ${Math.round(100 * confidence)}%`);
  if (isOwner && declined) notes.push("too unsure to answer");
  if (cutOff) notes.push("cut off");
  $(".words", article).textContent = notes.join(" · ");
  setProbability($(".verdict", article), confidence).hidden = !notes.length;
  $(".reply", article).removeAttribute("aria-busy");
  article.classList.toggle("declined", declined);
  if (suggestions.length) showSuggestions(article, "Did you mean:", suggestions);
  else if (declined) showSuggestions(article, "You can ask, for example:", examples);
  finishTokens(article);
}

export function renderExchanges(exchanges, examples) {
  closePanel();
  $("#log").replaceChildren();
  for (const exchange of exchanges) {
    const article = addQuestion(exchange.question);
    addToReply(article, exchange.text, exchange.tokens);
    finishReply(article, exchange, examples);
  }
}

// Taught questions, as buttons.
export function showSuggestions(container, heading, questions) {
  const buttons = questions.map((question) => createElement("button", question, "offer"));
  for (const button of buttons) button.dir = "auto";
  $(".offers", container).replaceChildren(...(buttons.length ? [createElement("p", heading), ...buttons] : []));
}
