// Who is looking, and on what. The owner's view only adds controls: it gives no rights that a visitor lacks.

const asked = new URLSearchParams(location.search).get("view");
const isNearby = /^(localhost|[\d.]+|\[.*\]|.*\.local)$/.test(location.hostname);

export const isFramed = window !== window.top;
export const isBubble = asked === "bubble" && isFramed;
export const isOwner = asked ? asked === "owner" : isNearby && !isFramed;
export const isTouch = matchMedia("(pointer: coarse)").matches;

// The bubble belongs to the page around this one. The message holds nothing, so any site may hear it.
export function closeBubble() {
  if (isBubble) parent.postMessage("chatling:close", "*");
}
