// A small virtual DOM: `h` describes a page, and `render` changes the document where it differs.
// Text is never parsed as HTML. Nodes are kept, and with them focus, selection and scroll.

/**
 * Describes an element, as in `h("a.chip", {href}, ...children)`.
 * A child is a description, text, a list, or nothing.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const props = first?.constructor === Object && !first.tag ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  const { key = null, ...rest } = props;
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return { selector, tag: tag || "div", key, props: rest, children: present.map(described) };
}

const described = (child) =>
  child.tag ? child : { selector: "#text", tag: "#text", key: null, text: String(child) };

export function render(parent, ...children) {
  const selection = getSelection();
  patchChildren(parent, h("", children).children, selection.isCollapsed ? null : selection);
}

const shown = new WeakMap();

// Names each child, to match it with its node from the last render.
// Those without a key are matched by their order among siblings with the same selector.
function identities(descriptions) {
  const seen = new Map();
  return descriptions.map(({ selector, key } = {}) => {
    const name = `${selector} ${key}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return `${seen.get(name)} ${name}`;
  });
}

function patchChildren(parent, children, selection) {
  const nodes = [...parent.childNodes];
  const old = new Map(identities(nodes.map((n) => shown.get(n))).map((id, i) => [id, nodes[i]]));
  const wanted = identities(children).map((id, i) => {
    const node = old.get(id) ?? create(children[i]);
    old.delete(id);
    patch(node, children[i], selection);
    return node;
  });
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) {
      next = next.nextSibling;
    } else if (node.isConnected && inUse(node, selection)) {
      // Moving it would blur it, so what stands in its way moves instead.
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

const inUse = (node, selection) =>
  node.contains(document.activeElement) || selection?.containsNode(node, true);

const create = ({ tag }) =>
  tag === "#text" ? document.createTextNode("") : document.createElement(tag);

function patch(node, description, selection) {
  const before = shown.get(node)?.props ?? {};
  shown.set(node, description);
  if (description.tag === "#text") {
    if (node.data === description.text) return;
    if (!(node.isConnected && selection?.containsNode(node, true))) node.data = description.text;
    return;
  }
  // A custom element looks after its own children.
  if (!description.tag.includes("-")) patchChildren(node, description.children, selection);
  for (const name of Object.keys({ ...before, ...description.props })) {
    const value = description.props[name];
    if (name === "value") setValue(node, String(value ?? ""));
    else if (value !== before[name]) set(node, name, value);
  }
}

function setValue(node, value) {
  if (node.value !== value && node !== document.activeElement) node.value = value;
}

function set(node, name, value) {
  if (name.startsWith("on") || name === "defaultValue") node[name] = value ?? null;
  else if (name.startsWith("--")) node.style.setProperty(name, value ?? "");
  else if (value === false || value === null || value === undefined) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
