// The box that messages are typed in, with its Send and Stop buttons.

import { $ } from "./dom.js";
import { isTouch } from "./view.js";

const message = $("#message");

export const getDraft = () => message.value;

export function setDraft(text) {
  message.value = text;
  resizeInput();
}

// A hidden copy of the text lies behind the box and sets its height, since not every browser has field-sizing.
function resizeInput() {
  $("#copy").textContent = `${message.value} `; // the space keeps an empty last line open
}

export function showBusy(isBusy) {
  const hadFocus = document.activeElement === $("#send") || document.activeElement === $("#stop");
  $("#send").hidden = isBusy;
  $("#stop").hidden = !isBusy;
  if (hadFocus) focusMessage();
}

// Not on a touch screen, where it would bring up a keyboard that nobody asked for.
export function focusMessage() {
  if (!isTouch) message.focus();
}

message.addEventListener("input", resizeInput);

// A phone's keyboard has no Shift+Enter, so there Enter starts a new line and the button sends.
message.addEventListener("keydown", (event) => {
  // Enter also confirms a word in an input method, which Safari reports only by the code 229.
  if (isTouch || event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  $("#composer").requestSubmit();
});

// A button that took the focus would put the keyboard away.
for (const button of [$("#send"), $("#stop")]) button.addEventListener("mousedown", (event) => event.preventDefault());
