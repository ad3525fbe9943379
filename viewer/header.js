// The top of the page: a few figures, the warnings, and behind a click all that `report` says.
"use strict";

/** @param {Thinning} thinning @returns {string} */
function describeThinning({ kind, measure, seen, kept, threshold }) {
  const name = data.measures.find(({ id }) => id === measure)?.name;
  const weighted = "at random, weighted to stand for all";
  const longest = `with all of ${formatTime(threshold)} or more`;
  const which = {
    samples: `samples of ${name}, ${weighted}`,
    waits: `waits of ${name}, ${weighted}`,
    states: `changes of state, ${longest}`,
    spans: `spans, ${longest}`,
    flows: `spans that pass between threads, ${longest}`,
    wakeups: `waits for other threads, ${longest}`,
    points: "tracepoint events, at random",
    calls: `system calls, ${longest}`,
  };
  return `Thinned: this page holds ${formatCount(kept)} of ${formatCount(seen)} ${which[kind]}. Export a part with --from and --to to see them all.`;
}

/** @returns {string[]} a sentence for each kind of which the page holds only a part */
function thinningWarnings() {
  const { thinned, losses, lossCount } = timeline;
  const warnings = thinned.map(describeThinning);
  if (lossCount > losses.length) {
    warnings.push(
      `Thinned: only the first ${formatCount(losses.length)} of ${formatCount(lossCount)} losses are marked.`,
    );
  }
  return warnings;
}

/** @param {string} text @returns {void} */
function showWarning(text) {
  element("warnings").append(make("li", "warning", text));
}

/** @returns {void} */
function showHeader() {
  document.title = `${data.title} - ownperf`;
  element("title").textContent = element("title").title = data.title;
  if (data.timeline) thinningWarnings().forEach(showWarning);
  for (const line of data.summary) {
    if (line.startsWith("!")) showWarning(line.slice(1));
    else element("sentences").append(make("li", "", `${line} `));
  }
  for (const { label, value, unit, worrying } of data.figures ?? []) {
    const figure = make("strong", "", formatAmount(value, unit));
    element("figures").append(make("span", worrying ? "worrying" : "", figure, ` ${label} `));
  }
  // A comparison has no figures to stand for its few sentences.
  /** @type {HTMLDetailsElement} */ (element("about")).open = !data.figures;
  element("figures").parentElement?.toggleAttribute("hidden", !data.figures);
}
