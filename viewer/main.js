// Loading the data, and starting each part of the page.
"use strict";

/** Takes back the innermost of the user's choices. @returns {void} */
function stepOut() {
  if (isZoomed() || stacks.chosen) return zoomFlame(flame.root);
  stacks.patterns = { focus: [], hide: [] };
  clearFilters();
}

/** Enter leaves a field, so that keys work again. Esc empties it as well.
 * @param {HTMLInputElement} field @returns {void} */
function bindFieldKeys(field) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    if (event.key === "Escape" && field.value) {
      field.value = "";
      field.dispatchEvent(new Event("input"));
    }
    field.blur();
  });
}

/** @returns {void} */
function startKeys() {
  const showKeys = () => /** @type {HTMLDialogElement} */ (element("keys")).showModal();
  const toggleView = (/** @type {string} */ view) =>
    showView(stacks.view === view ? "graph" : view);
  element("show-keys").addEventListener("click", showKeys);
  element("span-keys").hidden = element("span-panel").hidden;
  element("timeline-keys").hidden = !hasTimeline();
  element("filter-keys").hidden = !data.timeline;
  document.querySelectorAll("input").forEach(bindFieldKeys);
  bindKeys(document.documentElement, {
    "?": showKeys,
    "/": () => control("search").select(),
    f: () => toggleView("table"),
    c: () => toggleView("callers"),
    o: () => data.code && toggleView("code"),
    i: invert,
    escape: stepOut,
  });
  if (!hasTimeline()) return;
  bindKeys(document.documentElement, {
    w: () => zoomView(0.5),
    s: () => zoomView(2),
    a: () => panView(-0.2),
    d: () => panView(0.2),
    z: zoomToSelection,
    0: showAllTime,
    n: () => stepSpan(1),
    p: () => stepSpan(-1),
  });
}

/** @returns {Promise<void>} */
async function start() {
  // After Back, a browser would put the earlier choices in the controls without telling the page.
  for (const field of document.querySelectorAll("input, select"))
    field.setAttribute("autocomplete", "off");
  showHeader();
  await loadNumbers();
  await texts.load("texts");
  await breakdowns.load("breakdowns");
  if (data.comparison) showChanges(data.comparison);
  if (data.timeline) {
    startFilters();
    startTimeline();
    startSpans();
    startBreakdown();
  }
  startStacks();
  startKeys();
  await yieldToBrowser();
  startAddress();
}

start()
  .catch((error) => {
    showWarning(`This page is damaged, or the browser is too old for it: ${error}`);
    throw error;
  })
  .finally(() => (document.body.ariaBusy = "false"));
