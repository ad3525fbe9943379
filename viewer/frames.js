// Samples added up by function, and as a tree of frames that unfolds as far as it is looked at.
//
// A node is a place in the recorded call tree. Its own weight is that of the samples whose stacks
// end there. A frame is a box of the flame graph, and may stand for many nodes.
"use strict";

/**
 * @typedef {object} Weights each node's own
 * @property {Float64Array} shown
 * @property {Float64Array} other in a comparison, of the other profile; else the same as `shown`
 *
 * @typedef {object} Search
 * @property {Uint8Array} functions those that match
 * @property {Uint8Array} atOrAbove the nodes that have one of them on their path from the root
 * @property {Uint8Array} [atOrBelow] the nodes that lead to a sampled one, once that is needed
 *
 * @typedef {object} Tree
 * @property {(frame: Frame) => Iterable<Frame>} unfold gives its children
 * @property {(frame: Frame, search: Search) => boolean} holdsMatch it, or a frame under it, matches
 */

/** Each node's first child and next sibling, or 0. */
const links = { firstChild: new Uint32Array(data.nodes), nextSibling: new Uint32Array(data.nodes) };

/** The functions that are taken out of every stack. */
const hiddenFunctions = new Uint8Array(functions.length);

/** @returns {void} */
function linkNodes() {
  for (let node = data.nodes - 1; node > 0; node--) {
    links.nextSibling[node] = links.firstChild[nodes.parents[node]];
    links.firstChild[nodes.parents[node]] = node;
  }
}

/** @param {number} node @returns {number} its nearest ancestor that is not hidden, or 0 */
function callerOf(node) {
  let caller = nodes.parents[node];
  while (caller && hiddenFunctions[nodes.functions[caller]]) caller = nodes.parents[caller];
  return caller;
}

/** Passes the own weight of hidden nodes to their callers. @param {Float64Array} own
 * @returns {void} */
function liftHidden(own) {
  for (let node = data.nodes - 1; node > 0; node--) {
    if (!hiddenFunctions[nodes.functions[node]]) continue;
    own[nodes.parents[node]] += own[node];
    own[node] = 0;
  }
}

/** @param {Float64Array} own @returns {Float64Array} each node's weight with all below it */
function withDescendants(own) {
  const totals = own.slice();
  for (let node = data.nodes - 1; node > 0; node--) totals[nodes.parents[node]] += totals[node];
  return totals;
}

/** For each function, the weight of the stacks that have a node which counts for it. A stack that
 * has two such nodes counts once.
 * @param {Float64Array} own @param {Uint32Array} countsFor by node: a function, or 0 for none
 * @returns {Float64Array} */
function totalsByFunction(own, countsFor) {
  const totals = withDescendants(own);
  const sums = new Float64Array(functions.length);
  const onPath = new Uint32Array(functions.length);
  for (let node = links.firstChild[0]; node;) {
    const id = countsFor[node];
    if (!onPath[id]++ && id && !hiddenFunctions[id]) sums[id] += totals[node];
    let next = totals[node] ? links.firstChild[node] : 0;
    for (; node && !next; node = nodes.parents[node]) {
      onPath[countsFor[node]]--;
      next = links.nextSibling[node];
    }
    node = next;
  }
  return sums;
}

/** @param {Float64Array} own @returns {{self: Float64Array, total: Float64Array}} by function */
function byFunction(own) {
  const self = new Float64Array(functions.length);
  for (let node = 1; node < data.nodes; node++) self[nodes.functions[node]] += own[node];
  return { self, total: totalsByFunction(own, nodes.functions) };
}

/** @param {number} callee @param {Float64Array} own @returns {Float64Array} by function */
function callersOf(callee, own) {
  const callers = nodes.functions.map((id, node) =>
    id === callee ? nodes.functions[callerOf(node)] : 0,
  );
  return totalsByFunction(own, callers);
}

/** @param {number} caller @param {Float64Array} own @returns {Float64Array} by function */
function calleesOf(caller, own) {
  const callees = nodes.functions.map((id, node) =>
    !hiddenFunctions[id] && nodes.functions[callerOf(node)] === caller ? id : 0,
  );
  return totalsByFunction(own, callees);
}

/** @param {Uint8Array} matching by function
 * @returns {Uint8Array} the nodes that have one of them on their path from the root */
function nodesAtOrUnder(matching) {
  const found = new Uint8Array(data.nodes);
  for (let node = 1; node < data.nodes; node++)
    found[node] = found[nodes.parents[node]] | matching[nodes.functions[node]];
  return found;
}

class Frame {
  /** @param {Tree} tree @param {number} id of its function @param {Frame} [parent] */
  constructor(tree, id, parent) {
    this.tree = tree;
    this.id = id;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.total = 0;
    this.other = 0;
    /** The nodes that it stands for. @type {number[]} */
    this.nodes = [];
    /** In an inverted tree, the node at which the stack through each of those ends.
     * @type {number[]} */
    this.leaves = [];
    /** @type {Frame[] | undefined} */
    this.unfolded = undefined;
  }

  /** @returns {Frame[]} heaviest first */
  get children() {
    this.unfolded ??= [...this.tree.unfold(this)]
      .filter((child) => child.total)
      .sort((a, b) => b.total - a.total);
    return this.unfolded;
  }

  /** @returns {string} */
  get name() {
    return this.parent ? functions[this.id].shortName : "all";
  }

  /** Adds a node to the child for its function.
   * @param {Map<number, Frame>} children @param {number} node @returns {Frame} that child */
  childFor(children, node) {
    const id = nodes.functions[node];
    let child = children.get(id);
    if (!child) children.set(id, (child = new Frame(this.tree, id, this)));
    child.nodes.push(node);
    return child;
  }
}

/** Callers above callees. @param {Weights} weights @returns {Frame} */
function callTree(weights) {
  const totals = withDescendants(weights.shown);
  const others = weights.other === weights.shown ? totals : withDescendants(weights.other);

  /** @type {Tree["unfold"]} */
  function unfold(frame) {
    const children = new Map();
    // The children of a hidden node take its place.
    const parents = [...frame.nodes];
    for (const parent of parents) {
      for (let node = links.firstChild[parent]; node; node = links.nextSibling[node]) {
        if (!totals[node] && !others[node]) continue;
        if (hiddenFunctions[nodes.functions[node]]) {
          parents.push(node);
          continue;
        }
        const child = frame.childFor(children, node);
        child.total += totals[node];
        child.other += others[node];
      }
    }
    return children.values();
  }

  /** @param {Uint8Array} matching @returns {Uint8Array} */
  function nodesThatLeadTo(matching) {
    const found = new Uint8Array(data.nodes);
    for (let node = data.nodes - 1; node > 0; node--) {
      if (totals[node]) found[node] |= matching[nodes.functions[node]];
      found[nodes.parents[node]] |= found[node];
    }
    return found;
  }

  /** @type {Tree["holdsMatch"]} */
  function holdsMatch(frame, search) {
    const found = (search.atOrBelow ??= nodesThatLeadTo(search.functions));
    return frame.nodes.some((node) => found[node]);
  }

  const root = new Frame({ unfold, holdsMatch }, 0);
  return Object.assign(root, { nodes: [0], total: totals[0], other: others[0] });
}

/** The innermost functions first, and their callers below. @param {Weights} weights @returns {Frame} */
function invertedTree({ shown, other }) {
  /** @type {Tree["unfold"]} */
  function unfold(frame) {
    const children = new Map();
    frame.leaves.forEach((leaf, i) => {
      const node = frame.parent ? callerOf(frame.nodes[i]) : leaf;
      if (!node) return;
      const child = frame.childFor(children, node);
      child.leaves.push(leaf);
      child.total += shown[leaf];
      child.other += other[leaf];
    });
    return children.values();
  }

  /** @type {Tree["holdsMatch"]} */
  function holdsMatch(frame, search) {
    return frame.nodes.some((node, i) => search.atOrAbove[node] && shown[frame.leaves[i]]);
  }

  const root = new Frame({ unfold, holdsMatch }, 0);
  for (let node = 1; node < data.nodes; node++)
    if (shown[node] || other[node]) root.leaves.push(node);
  return Object.assign(root, { total: sumOf(shown), other: sumOf(other) });
}
