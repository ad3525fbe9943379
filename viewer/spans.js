// The list of spans, slowest first.
"use strict";

const LIST_PAGE = 100;

/** Each name's place, by total time. */
const spanRanks = new Map(data.timeline?.spanNames.map(({ name }, rank) => [name, rank]));

const spanList = {
  /** Those that the name and the search keep. @type {SpanSet} */
  set: { name: "", search: "", title: "", has: () => true },
  /** The one thread whose spans are listed. @type {number | undefined} */
  thread: undefined,
  /** The slowest of them. @type {Item[]} */
  items: [],
  count: 0,
  /** How the list was when a span was last selected.
   * @type {{span: Item, thread: number | undefined, length: number} | undefined} */
  last: undefined,
};

/** @param {string} name a value of the menu of names @param {string} search @returns {SpanSet} */
function spanSet(name, search) {
  const wanted = timeline.spanNames[Number(name)]?.name;
  const named = timeline.shapes.map((shape) => wanted === undefined || shape.name === wanted);
  const test = fieldTest(search);
  const found = new Uint8Array(search ? texts.starts.length : 0);
  for (const { firstLine, count } of lanes.filter(({ kind }) => search && kind === "spans"))
    found.set(texts.search(firstLine, count, test), firstLine);
  return {
    name,
    search,
    title: `every ${wanted ?? "span"}${search ? ` with ${search}` : ""}`,
    has: (lane, index) =>
      named[lane.what[index]] && (!search || found[lane.firstLine + index] === 1),
  };
}

/** Finds the slowest without sorting them all.
 * @param {number} wanted @returns {{items: Item[], count: number}} and how many there are in all */
function slowestSpans(wanted) {
  const { set, thread } = spanList;
  /** @type {(Item & {duration: number})[]} */
  const items = [];
  let least = -1;
  let count = 0;
  const dropFastest = () => items.sort((a, b) => b.duration - a.duration).splice(wanted);
  for (const lane of lanes) {
    if (lane.kind !== "spans" || (thread !== undefined && lane.thread !== thread)) continue;
    for (let index = 0; index < lane.count; index++) {
      if (!set.has(lane, index)) continue;
      count++;
      const duration = lane.durations[index];
      if (duration <= least) continue;
      items.push({ lane, index, duration });
      if (items.length === 2 * wanted) least = dropFastest()[0].duration;
    }
  }
  dropFastest();
  return { items, count };
}

/** @param {Item} span @param {number} place @returns {HTMLElement} */
function spanOption(span, place) {
  const { lane, index } = span;
  const shape = shapeOf(span);
  const name = spanList.set.name === "all" ? `${shape.name} ` : "";
  const rest =
    textOf(span) || `at ${formatMoment(lane.starts[index], 1e6)} in ${threadName(lane.thread)}`;
  const option = make(
    "li",
    "",
    make("strong", "", formatTime(lane.durations[index])),
    `${name}${shape.unfinished ? "unfinished " : ""}${rest}`,
  );
  const slowest = spanList.items[0];
  option.id = `span-${place}`;
  option.role = "option";
  option.style.setProperty(
    "--share",
    String(lane.durations[index] / (slowest.lane.durations[slowest.index] || 1)),
  );
  option.addEventListener("click", () => goToSpan(place));
  return option;
}

/** @param {number} wanted @returns {void} */
function listSpans(wanted) {
  const thread = (spanList.thread = filters.thread);
  Object.assign(spanList, slowestSpans(wanted));
  const none = `No span${thread === undefined ? "" : ` of ${threadName(thread)}`} matches.`;
  element("spans").replaceChildren(
    ...(spanList.count ? spanList.items.map(spanOption) : [make("li", "", none)]),
  );
  markSelectedSpan();
}

/** @returns {void} */
function listMoreSpans() {
  if (spanList.items.length < spanList.count) listSpans(spanList.items.length + LIST_PAGE);
}

/** @returns {number} in the list, or -1 */
function selectedPlace() {
  return spanList.items.findIndex(
    ({ lane, index }) => lane === filters.span?.lane && index === filters.span.index,
  );
}

/** @returns {void} */
function markSelectedSpan() {
  const place = selectedPlace();
  spanList.items.forEach((_, i) => (element(`span-${i}`).ariaSelected = String(i === place)));
  element("spans").setAttribute("aria-activedescendant", place < 0 ? "" : `span-${place}`);
}

/** @returns {void} */
function followFilters() {
  const { span, thread } = filters;
  if (thread === spanList.thread) markSelectedSpan();
  else listSpans(Math.max(LIST_PAGE, spanList.last?.length ?? 0));
  if (span) spanList.last = { span, thread, length: spanList.items.length };
}

/** @param {number} place in the list @returns {void} */
function goToSpan(place) {
  if (place >= spanList.items.length) listMoreSpans();
  const span = spanList.items[place];
  if (!span) return;
  selectSpan(span);
  zoomToSelection();
  scrollToThread(span.lane.thread);
  element(`span-${place}`).scrollIntoView({ block: "nearest" });
  showDetail(describeTraced(span));
}

/** After a look at what other threads did during a span, it goes on from that span.
 * @param {number} by @returns {void} */
function stepSpan(by) {
  const { last } = spanList;
  if (last && !filters.span) {
    const { from, to } = rangeOf(last.span);
    if (filters.range?.from === from && filters.range.to === to)
      setFilters({ span: last.span, thread: last.thread });
  }
  goToSpan(Math.max(0, selectedPlace() + by));
}

/** @returns {void} */
function chooseSpans() {
  spanList.set = spanSet(control("span-name").value, control("span-search").value.trim());
  element("spans").scrollTop = 0;
  listSpans(LIST_PAGE);
}

/** @returns {void} */
function startSpans() {
  if (!lanes.some((lane) => lane.kind === "spans")) return;
  const list = element("spans");
  element("span-panel").hidden = false;
  timeline.spanNames.forEach(({ name, count }, i) =>
    element("span-name").append(new Option(`${name} (${formatCount(count)})`, String(i))),
  );
  element("span-name").append(new Option("All names", "all"));
  element("span-name").addEventListener("change", chooseSpans);
  element("span-search").addEventListener("input", chooseSpans);
  element("span-all").addEventListener("click", () =>
    setFilters({ spans: spanList.set, range: filters.span ? undefined : filters.range }),
  );
  list.addEventListener("scroll", () => {
    if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) listMoreSpans();
  });
  bindKeys(list, {
    arrowdown: () => stepSpan(1),
    arrowup: () => stepSpan(-1),
    home: () => goToSpan(0),
    enter: () => stepSpan(0),
  });
  filterListeners.push(followFilters);
}
