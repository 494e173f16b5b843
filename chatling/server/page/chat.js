// The chat page: the conversation, and what the controls and the slash commands do to it.

import { describeBot, streamReply } from "./api.js";
import { getDraft, focusMessage, setDraft, showBusy } from "./composer.js";
import { $, createElement } from "./dom.js";
import { enableAutoScroll } from "./scrolling.js";
import { loadState, saveState } from "./storage.js";
import { ALTERNATIVES } from "./tokens.js";
import { addQuestion, addToReply, finishReply, showSuggestions, renderExchanges } from "./transcript.js";
import { closeBubble, isBubble, isFramed, isOwner } from "./view.js";

const HELP = `/reset forgets the conversation.
/undo takes back the last exchange.
/retry answers the last message again.
/save downloads the conversation.
Start a message with // to send one /.`;
const OWNER_ONLY = "Only the bot's owner can teach it, in the terminal: with chatling chat or chatling review.";

const before = loadState();
let bot = before.bot; // as the server last described it
let exchanges = before.exchanges ?? [];
let temperature; // undefined, which means the bot's own, until the slider moves
let pending = null; // the question whose reply is on its way, and the controller that stops it

function showNotice(notice, problem = "") {
  $("#notice").textContent = notice;
  $("#problem").textContent = problem;
}

const showError = (error) => showNotice("", error.message);
const getUnsentText = () => `${pending?.question ?? ""}\n${getDraft()}`.trim();
const saveSession = () => saveState({ bot, exchanges, draft: getUnsentText() });

function setExchanges(kept) {
  exchanges = kept;
  renderExchanges(exchanges, bot?.examples ?? []);
  enableAutoScroll();
  saveSession();
}

function toMessages(selected) {
  return selected.flatMap(({ question, text }) => [
    { role: "user", content: question },
    { role: "assistant", content: text },
  ]);
}

// The server may have been restarted since it was last asked: with another bot, or with a log.
async function refreshBot(signal) {
  const latest = await describeBot(signal);
  const isAnother = bot && bot.id !== latest.id;
  const hasChanged = JSON.stringify(latest) !== JSON.stringify(bot);
  bot = latest;
  if (hasChanged) showBot();
  if (isAnother && exchanges.length) {
    setExchanges([]);
    showNotice(`The bot is now ${bot.id}, so this is a new conversation.`);
  }
}

function showBot() {
  document.title = isOwner ? `${bot.id} · chatling` : bot.id;
  $("#name").textContent = bot.id;
  $("#logged").hidden = !bot.logged;
  $("#temperature").max = Math.max(2, bot.sampling.temperature);
  $("#temperature").value = temperature ?? bot.sampling.temperature;
  $("#temperature-value").textContent = (temperature ?? bot.sampling.temperature).toFixed(2);
  showSuggestions($("#welcome"), "You can ask, for example:", bot.examples);
}

// Asking

async function sendQuestion(question) {
  const controller = new AbortController();
  const article = addQuestion(question);
  pending = { question, controller };
  showBusy(true);
  enableAutoScroll();
  try {
    const wasPrivate = bot?.logged === false;
    await refreshBot(controller.signal);
    if (wasPrivate && bot.logged) throw new Error("Messages are saved from now on. If you agree, send yours again.");
    if (!article.isConnected) $("#log").append(article); // another bot has cleared the page
    const exchange = await receiveReply(question, article, controller.signal);
    finishReply(article, exchange, bot.examples);
    exchanges.push(exchange);
  } catch (error) {
    article.remove();
    if (controller.signal.aborted) return;
    setDraft(getUnsentText()); // nothing typed is lost
    showError(error);
  } finally {
    if (pending?.controller === controller) cancelReply();
    saveSession();
  }
}

async function receiveReply(question, article, signal) {
  const exchange = { question, text: "", tokens: [] };
  const messages = [...toMessages(exchanges), { role: "user", content: question }];
  const options = isOwner ? { temperature, logprobs: true, top_logprobs: ALTERNATIVES } : {};
  await streamReply(messages, options, signal, ({ choices: [choice], confidence, declined, suggestions }) => {
    const text = choice.delta.content ?? "";
    const tokens = choice.logprobs?.content ?? [];
    addToReply(article, text, tokens);
    exchange.text += text;
    exchange.tokens.push(...tokens);
    const cutOff = choice.finish_reason === "length";
    if (choice.finish_reason) Object.assign(exchange, { confidence, declined, suggestions, cutOff });
  });
  signal.throwIfAborted();
  return exchange;
}

function cancelReply() {
  pending?.controller.abort();
  pending = null;
  showBusy(false);
}

// The commands of the terminal's chat

function getLastQuestion() {
  if (!exchanges.length) throw new Error("Nothing has been said yet.");
  return exchanges.at(-1).question;
}

function resetConversation() {
  cancelReply();
  setExchanges([]);
}

function undoExchange() {
  showNotice(`Took back: ${getLastQuestion()}`);
  setExchanges(exchanges.slice(0, -1));
}

function retryQuestion() {
  const question = getLastQuestion();
  setExchanges(exchanges.slice(0, -1));
  sendQuestion(question);
}

function downloadConversation() {
  getLastQuestion();
  const answered = exchanges.filter((exchange) => !exchange.declined);
  if (!answered.length) throw new Error("The bot has declined everything so far, so there is nothing to save.");
  const file = new Blob([`${JSON.stringify({ messages: toMessages(answered) })}\n`], { type: "application/jsonl" });
  Object.assign(createElement("a", ""), { href: URL.createObjectURL(file), download: "chats.jsonl" }).click();
  const declined = exchanges.length - answered.length;
  showNotice(`Saved as chats.jsonl${declined ? `, less the ${declined} that the bot declined` : ""}.`);
}

const COMMANDS = {
  "/help": () => showNotice(HELP),
  "/reset": resetConversation,
  "/undo": undoExchange,
  "/retry": retryQuestion,
  "/save": downloadConversation,
  "/teach": () => showNotice(OWNER_ONLY),
  "/unteach": () => showNotice(OWNER_ONLY),
  "/quit": () => (isBubble ? closeBubble() : showNotice("To leave, close this tab.")),
};

function submitText(text) {
  const command = text.match(/^\/[a-z]+(?=\s|$)/i)?.[0].toLowerCase();
  if (!command) sendQuestion(text.replace(/^\/\//, "/"));
  else if (command in COMMANDS) COMMANDS[command]();
  else throw new Error(`There is no ${command} command. /help lists them.`);
}

// The controls

$("#composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = getDraft().trim();
  if (!text || pending) return;
  showNotice("");
  try {
    submitText(text);
    setDraft("");
  } catch (error) {
    showError(error);
  }
});

$("#stop").addEventListener("click", (event) => {
  if (event.detail > 1) return; // the second half of a double click on Send
  setDraft(getUnsentText());
  cancelReply();
});

$("main").addEventListener("click", ({ target }) => {
  if (!target.matches(".offer") || pending) return;
  showNotice("");
  sendQuestion(target.textContent);
  focusMessage();
});

$("#new").addEventListener("click", () => {
  showNotice("");
  resetConversation();
  focusMessage();
});

$("#temperature").addEventListener("input", ({ target }) => {
  temperature = target.valueAsNumber;
  $("#temperature-value").textContent = temperature.toFixed(2);
});

$("#close").addEventListener("click", closeBubble);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) closeBubble();
});

addEventListener("pagehide", saveSession);
addEventListener("focus", () => {
  if (isBubble && document.activeElement === document.body) focusMessage();
  if (!pending) refreshBot().catch(() => {}); // the next message will tell of any trouble
});

document.body.classList.toggle("owner", isOwner);
$("#close").hidden = !isBubble;
if (bot) showBot();
setDraft(before.draft ?? "");
setExchanges(exchanges);
if (isBubble || !isFramed) focusMessage(); // a frame that loads with its page must not take the focus from it
refreshBot().catch(showError);
