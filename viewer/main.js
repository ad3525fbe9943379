// Loading the data, and starting each part of the page.
"use strict";

/** @returns {string[]} a sentence for each kind of which the page holds only a part */
function thinningNotes() {
  /** @type {Record<string, string>} */
  const names = {
    samples: "samples",
    waits: "samples of waits",
    states: "changes of state",
    spans: "spans",
    points: "tracepoint events",
    calls: "system calls",
  };
  const notes = Object.entries(timeline.thinned).map(([kind, { seen, kept, threshold }]) => {
    const sampled = kind === "samples" || kind === "waits";
    const which = sampled
      ? "at random, weighted to stand for all"
      : kind === "points"
        ? "at random"
        : `with all of ${formatTime(threshold)} or more`;
    return `Thinned: this page holds ${formatCount(kept)} of ${formatCount(seen)} ${names[kind]}, ${which}. Export a part with --from and --to to see them all.`;
  });
  if (timeline.lossCount > timeline.losses.length) {
    notes.push(
      `Thinned: only the first ${formatCount(timeline.losses.length)} of ${formatCount(timeline.lossCount)} losses are marked.`,
    );
  }
  return notes;
}

/** @returns {void} */
function showHeader() {
  document.title = `${data.title} - ownperf`;
  element("title").textContent = element("title").title = data.title;
  element("summary").append(...data.summary.map((line) => make("li", "", `${line} `)));
  if (data.timeline)
    element("summary").prepend(...thinningNotes().map((line) => make("li", "warning", line)));
}

/** @returns {void} */
function startKeys() {
  const showKeys = () => /** @type {HTMLDialogElement} */ (element("keys")).showModal();
  element("show-keys").addEventListener("click", showKeys);
  bindKeys(document.documentElement, {
    "?": showKeys,
    "/": () => control("search").select(),
    f: () => showTable(element("table").hidden),
    i: invert,
    escape: () => (flame.zoomed !== flame.root ? zoomFlame(flame.root) : clearFilters()),
  });
  if (!tracks.length) return;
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
  await texts.load();
  if (data.comparison) showChanges(data.comparison);
  if (data.timeline) {
    startFilters();
    startTimeline();
    await breathe();
    startSpans();
    // Without spans, switches or system calls the panel would only repeat the flame graph's total.
    element("side").hidden = lanes.every(({ kind }) => kind === "samples" || kind === "points");
    filterListeners.push(showAccount);
    await breathe();
  }
  startStacks();
  startKeys();
  setFilters({});
  tell(
    flame.root.total
      ? "Click a frame to zoom. Callers are above and callees below; width is share of samples."
      : whyNoSamples(),
  );
}

start()
  .catch((error) => {
    element("summary").prepend(
      make("li", "warning", `This page is damaged, or the browser is too old for it: ${error}`),
    );
    throw error;
  })
  .finally(() => (document.body.ariaBusy = "false"));
