// Builds elements. Strings only ever become text nodes, so recorded content is never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "line", "circle", "rect", "text", "title", "g"]);
const INVISIBLE_CHARACTERS = /[\0-\b\v\f\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

/** By element, its handler for each type of event. They are kept apart so that `update` can exchange them. */
const handlersOf = new WeakMap();

/**
 * Create an element from a "tag.class.class" selector, an optional object of attributes, and children as for `fill`.
 *
 *     h("a.brand", { href: "#/" }, "Blackbox")    gives    <a class="brand" href="#/">Blackbox</a>
 *
 * The tag is `div` if the selector names none, and empty class names are skipped.
 */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  if (isPlainObject(children[0])) setAttributes(node, children.shift());
  return fill(node, children);
}

/** Set attributes: `onclick` and the like add listeners, `style` is an object, and false or null sets nothing. */
function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      setHandler(node, name.slice(2), value);
    } else if (name === "style") {
      // The content security policy forbids a style attribute, but not setting its properties.
      for (const [property, setting] of Object.entries(value)) node.style.setProperty(property, setting);
    } else if (value === true) {
      node.setAttribute(name, "");
    } else if (value !== false && value != null) {
      node.setAttribute(name, value);
    }
  }
}

/** Make `handler` the one that an element calls for this type of event. */
function setHandler(node, type, handler) {
  handlersOf.set(node, { ...handlersOf.get(node), [type]: handler });
  node.addEventListener(type, callHandler);
}

/** Pass an event to its element's present handler. */
function callHandler(event) {
  handlersOf.get(event.currentTarget)?.[event.type]?.(event);
}

/** Replace a node's children, and return the node. For a node that is on screen and may be in use, see `update`. */
function fill(node, ...children) {
  const fragment = new DocumentFragment();
  for (const child of toNodes(children)) fragment.append(child);
  node.replaceChildren(fragment);
  return node;
}

/**
 * Turn children into a flat list of nodes.
 *
 * False, null, undefined and "" are skipped, so `condition && child` is an optional child.
 * The number 0 is shown, so write `list.length > 0 && child`.
 */
function toNodes(children) {
  const present = children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
  return present.map((child) => (child instanceof Node ? child : new Text(escapeInvisible(String(child)))));
}

/** Spell out control characters and direction overrides, so that text cannot pose as other text. */
function escapeInvisible(text) {
  return text.replace(INVISIBLE_CHARACTERS, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return `\\u${code.padStart(4, "0")}`;
  });
}

/** Make a keydown listener that calls `action` when the key is Enter. */
function onEnter(action) {
  return (event) => {
    if (event.key === "Enter") action(event);
  };
}
