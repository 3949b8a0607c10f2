// Redraws a part of the page in place, so that it keeps the focus, typed text, open folds and a click under way.
//
// The caller builds the content afresh, and `update` copies the differences onto the elements that are there. A fresh
// element is matched with one on screen by its tag and its `data-id`. One with no id goes by its first class and its
// order, but a button or a link never turns into one that does something else.
//
// The fresh elements are thrown away, so a handler must not refer to them: it has `event.currentTarget`, and
// `readDraft` for what was typed. A part that looks after its own elements names itself in `data-keep`, and is kept.

/** Make a node's children like these, as `fill` does, and return the node. */
function update(node, ...children) {
  const unused = Map.groupBy(node.childNodes, identityOf);
  const wanted = toNodes(children).map((fresh) => {
    const present = unused.get(identityOf(fresh))?.shift();
    return present ? copyOnto(present, fresh) : fresh;
  });
  for (const leftover of [...unused.values()].flat()) leftover.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) {
      next = next.nextSibling;
    } else {
      node.insertBefore(child, next);
    }
  }
  return node;
}

/** Return the text by which a fresh node finds its counterpart on screen. */
function identityOf(node) {
  if (node instanceof Text) return "text";
  const { id, keep } = node.dataset;
  if (id ?? keep) return `${node.nodeName}#${id ?? keep}`;
  if (node.matches("button")) return `button ${node.firstChild?.textContent}`;
  if (node.matches("a")) return `link ${node.getAttribute("href")}`;
  return `${node.nodeName}.${node.classList[0]}`;
}

/** Give a node on screen the text, attributes, handlers and children of a fresh one, and return it. */
function copyOnto(present, fresh) {
  if (present === fresh || present.dataset?.keep) return present;
  if (present instanceof Text) {
    if (present.data !== fresh.data) present.data = fresh.data;
    return present;
  }
  for (const name of unique([...present.getAttributeNames(), ...fresh.getAttributeNames()])) {
    copyAttribute(present, fresh, name);
  }
  handlersOf.delete(present);
  for (const [type, handler] of Object.entries(handlersOf.get(fresh) ?? {})) setHandler(present, type, handler);
  return update(present, [...fresh.childNodes]);
}

/** Copy or remove one attribute, except whether a fold is open, which is the user's choice. */
function copyAttribute(present, fresh, name) {
  const value = fresh.getAttribute(name);
  if (name === "open" || value === present.getAttribute(name)) return;
  if (value === null) {
    present.removeAttribute(name);
  } else if (name === "style") {
    present.style.cssText = fresh.style.cssText;
  } else {
    present.setAttribute(name, value);
  }
}
