// The conversation stays at its end, whatever changes size, unless the reader has scrolled up.

import { $ } from "./dom.js";

const main = $("main");
let lastTop = 0;
let lastSize = "";

const getSize = () => `${main.clientHeight} ${main.scrollHeight}`;
const isAtEnd = () => main.scrollHeight - main.clientHeight - main.scrollTop < 4;

function scrollToEnd() {
  if (!main.classList.contains("following")) return;
  main.scrollTop = $("#log").hasChildNodes() ? main.scrollHeight : 0; // the welcome is read from its top
  lastTop = main.scrollTop;
  lastSize = getSize();
}

export function enableAutoScroll() {
  main.classList.add("following");
  scrollToEnd();
}

// Brings a node into sight, and stays there.
export function revealNode(node) {
  node.scrollIntoView({ block: "nearest" });
  main.classList.toggle("following", isAtEnd());
}

main.addEventListener("scroll", () => {
  const byReader = getSize() === lastSize; // the browser also scrolls, when something changes size
  if (isAtEnd()) main.classList.add("following");
  else if (byReader && main.scrollTop < lastTop) main.classList.remove("following");
  lastTop = main.scrollTop;
  lastSize = getSize();
});

const sizes = new ResizeObserver(scrollToEnd);
sizes.observe(main);
sizes.observe($("#log"));

// On an iPhone the keyboard covers the page instead of shrinking it, so the page shrinks itself.
visualViewport.addEventListener("resize", () => {
  if (visualViewport.scale > 1.01) return; // that was a pinch
  const isCovered = visualViewport.height < document.documentElement.clientHeight - 1;
  document.body.style.height = isCovered ? `${visualViewport.height}px` : "";
  if (isCovered) scrollTo(0, 0);
});
