// Marks a searched text or a followed value wherever the page shows it.

/** Make the pattern for a text, which matches anywhere and in any case. */
function textPattern(text) {
  return new RegExp(`(${escapeForPattern(text)})`, "i");
}

/** Make the pattern for a value as a whole: "14" is in "14 days" and "14.0", but not in "114" or "14.5". */
function valuePattern(value) {
  const [start, end] = PAGE_DATA.value_edges;
  return new RegExp(`${start}(${escapeForPattern(value)})${end}`);
}

/** Make a text stand for itself in a pattern. */
function escapeForPattern(text) {
  return text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
}

/** Put a <mark> around each match of a pattern in the recorded texts inside a node, and return the node. */
function markMatches(node, pattern) {
  if (!node || !pattern) return node;
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((one) => one.parentElement.closest(".recorded"))) {
    // Splitting on a captured group leaves the matches at the odd indexes.
    const parts = text.data.split(pattern).map((part, index) => (index % 2 === 1 ? h("mark", part) : part));
    if (parts.length > 1) text.replaceWith(fill(new DocumentFragment(), parts));
  }
  return node;
}
