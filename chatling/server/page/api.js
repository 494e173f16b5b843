// Talking to the server. Whatever goes wrong becomes an Error whose message is fit to show.

import { isOwner } from "./view.js";

const MAX_HISTORY = 200_000; // bytes, under the server's limit and far over a bot's context
const RESPONSE_TIMEOUT = 30_000; // milliseconds without data from the server

// The bot's name, sampling and example questions, and whether questions are logged.
export function describeBot(signal) {
  return sendRequest("v1/models", { signal }, async (response) => (await response.json()).data[0]);
}

// Asks for a reply, and hands each chunk of it to `onChunk`.
export function streamReply(messages, options, signal, onChunk) {
  const recent = [...messages];
  while (recent.length > 1 && new Blob([JSON.stringify(recent)]).size > MAX_HISTORY) recent.splice(0, 2);
  const body = JSON.stringify({ messages: recent, stream: true, ...options });
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body, signal };
  return sendRequest("v1/chat/completions", request, async (response, resetTimeout) => {
    for await (const chunk of readChunks(response)) {
      resetTimeout();
      onChunk(chunk);
    }
  });
}

async function sendRequest(path, request, read) {
  const attempt = new AbortController();
  const abortAttempt = () => attempt.abort(request.signal.reason);
  request.signal?.throwIfAborted();
  request.signal?.addEventListener("abort", abortAttempt);
  let timer;
  function resetTimeout() {
    clearTimeout(timer);
    timer = setTimeout(() => attempt.abort(new Error("The bot is not answering. Please try again.")), RESPONSE_TIMEOUT);
  }
  try {
    resetTimeout();
    const response = await fetch(path, { ...request, signal: attempt.signal });
    if (!response.ok) throw new Error(await readErrorMessage(response));
    return await read(response, resetTimeout);
  } catch (error) {
    throw attempt.signal.aborted ? attempt.signal.reason : translateError(error);
  } finally {
    clearTimeout(timer);
  }
}

// Our own errors are JSON. A proxy's are pages.
async function readErrorMessage(response) {
  const body = await response.json().catch(() => null);
  if (body?.error?.message) return body.error.message;
  if (response.status === 429) return "That is too many messages at once. Please wait a moment.";
  return `The bot is not available just now (error ${response.status}). Please try again later.`;
}

function translateError(error) {
  const advice = isOwner ? "Is chatling serve still running?" : "Please try again later.";
  if (error instanceof TypeError) return new Error(`Cannot reach the bot. ${advice}`); // how fetch reports the network
  if (error.name === "SyntaxError") return new Error(`Something other than the bot answered. ${advice}`);
  return error;
}

async function* readChunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { done, value } = await reader.read();
    if (done) throw new Error("The reply broke off. Please try again.");
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      yield JSON.parse(event.slice("data: ".length));
    }
  }
}
