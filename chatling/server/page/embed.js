// The chat bubble for another site: a button in the corner, which opens the chat page in a frame.
// It lives in a shadow root, so that the site's styles and ours do not meet.

(async () => {
  const home = new URL(".", document.currentScript.src);

  // Without an answer there is no bubble, which is better than one that does not work.
  const response = await fetch(new URL("v1/models", home)).catch(() => null);
  if (!response?.ok) {
    console.warn(`chatling: no chat bubble. Is ${home} running, with --allow-origin ${location.origin}?`);
    return;
  }
  const [bot] = (await response.json()).data;

  const styles = new CSSStyleSheet();
  styles.replaceSync(`
    :host { all: initial !important; }
    button, iframe { position: fixed; right: 20px; z-index: 2147483647; box-sizing: border-box; border: 0; }
    button {
      bottom: 20px; display: grid; place-items: center; width: 56px; height: 56px; padding: 0; border-radius: 50%;
      background: #0d7268; box-shadow: 0 4px 14px #0004; cursor: pointer;
    }
    button:hover { background: #0a5d55; }
    button:focus-visible { outline: 3px solid #0d7268; outline-offset: 3px; }
    svg { width: 28px; height: 28px; fill: none; stroke: #fff; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
    iframe {
      bottom: 88px; width: 380px; height: min(600px, 100vh - 108px); border-radius: 16px;
      color-scheme: light dark; background: Canvas; box-shadow: 0 0 0 1px #8884, 0 12px 40px #0004;
    }
    @media (max-width: 480px), (max-height: 480px) {
      iframe { inset: var(--top, 0) 0 auto; width: 100%; height: var(--height, 100%); border-radius: 0; }
      button[aria-expanded="true"] { visibility: hidden; }
    }
    @media print { button, iframe { display: none; } }
  `);

  const SVG = "http://www.w3.org/2000/svg";
  const SPEECH = "M12 3a9 9 0 0 1 0 18H3v-9a9 9 0 0 1 9-9zM9 9.5v1m6-1v1m-6 4q3 2.5 6 0";
  const DOWN = "M5 9l7 7 7-7";
  const button = document.createElement("button");
  const icon = button.appendChild(document.createElementNS(SVG, "svg"));
  const drawing = icon.appendChild(document.createElementNS(SVG, "path"));
  icon.setAttribute("viewBox", "0 0 24 24");
  button.setAttribute("aria-label", `Chat with ${bot.id}`);

  const frame = Object.assign(document.createElement("iframe"), { title: `Chat with ${bot.id}` });

  // Where the browser refuses storage to the frame, the conversation is kept here. See storage.js.
  const KEY = `chatling-bubble:${home}`;
  try {
    frame.name = sessionStorage.getItem(KEY) ?? "";
  } catch {
    // With no storage at all, each page starts a new conversation.
  }
  addEventListener("message", ({ source, data }) => {
    if (source === frame.contentWindow && data.conversation) sessionStorage.setItem(KEY, data.conversation);
  });

  function setOpen(isOpen) {
    frame.hidden = !isOpen;
    button.setAttribute("aria-expanded", isOpen);
    drawing.setAttribute("d", isOpen ? DOWN : SPEECH);
  }

  button.addEventListener("click", () => {
    frame.src ||= new URL("?view=bubble", home); // a visitor who never opens it never loads it
    setOpen(frame.hidden);
    if (!frame.hidden) frame.contentWindow.focus();
  });

  addEventListener("message", ({ source, data }) => {
    if (source !== frame.contentWindow || data !== "chatling:close") return;
    setOpen(false);
    button.focus();
  });

  // Where the frame fills the screen, it must end above the keyboard.
  function fitToViewport() {
    const isPinched = visualViewport.scale > 1.01;
    frame.style.setProperty("--top", isPinched ? "" : `${visualViewport.offsetTop}px`);
    frame.style.setProperty("--height", isPinched ? "" : `${visualViewport.height}px`);
  }
  visualViewport.addEventListener("resize", fitToViewport);
  visualViewport.addEventListener("scroll", fitToViewport);

  const bubble = document.createElement("chatling-bubble");
  const root = bubble.attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [styles];
  root.append(button, frame);
  setOpen(false);
  if (document.readyState === "loading") await new Promise((ready) => addEventListener("DOMContentLoaded", ready));
  document.body.append(bubble);
})();
