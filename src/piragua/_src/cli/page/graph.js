// Draws what graph.py describes. Text from the model only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("data").textContent);
const [stage, panel, search] = ["stage", "panel", "search"].map(byId);
const ROW = 22, PADDING = 4, CAPTION = 18, LONGEST = 36;
const KINDS = {
  product: "product or convolution",
  elementwise: "elementwise",
  other: "other op",
  view: "no kernel of its own",
  interpreted: "not compiled",
  control: "loop or branch",
};
const drawings = new Map();
let drawing, zoom = 1, matches = [], chosen = null;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (text, onclick) => Object.assign(html("button", {}, text), { onclick });

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "600 12px system-ui, sans-serif";
const widthOf = (text) => ruler.measureText(text).width;
const shortened = (text) => (text.length > LONGEST ? `${text.slice(0, LONGEST - 1)}…` : text);

// Layout. A card is one op, or the ops of one kernel.

function kindOf(op, view) {
  if (op.title !== null) return "end";
  if (op.blocks || op.name === "yield") return "control";
  if (view.kernels && !op.kernel) return op.native ? "view" : "interpreted";
  return op.family;
}

function labelsOf(op) {
  const held = op.inputs.find((input) => !input.from.length);
  const end = op.name === "data" ? "input" : "output";
  if (op.title !== null) return [shortened(op.title), end];
  if (op.blocks || op.name === "yield") return [op.name, ""];
  return [op.name, held ? shortened(held.brief) : ""];
}

function cardsOf(view) {
  view.ops.forEach((op, number) => Object.assign(op, { number, users: [] }));
  for (const kernel of view.kernels ?? []) for (const n of kernel.ops) view.ops[n].kernel = kernel;
  const cards = new Map();
  for (const op of view.ops) {
    for (const n of new Set(op.inputs.flatMap((input) => input.from))) view.ops[n].users.push(op);
    const key = op.kernel ?? op;
    if (!cards.has(key)) cards.set(key, { id: `card${op.number}`, ops: [], height: 2 * PADDING });
    const card = (op.card = cards.get(key));
    Object.assign(op, { kind: kindOf(op, view), labels: labelsOf(op) });
    card.ops.push(op);
    card.height += ROW + (card.ops.length === 2 ? CAPTION : 0);
    card.kind = op.kind === "product" ? op.kind : card.kind ?? op.kind;
    const least = card.ops.length > 1 ? 150 : 70;
    card.width = Math.max(card.width ?? 0, least, widthOf(op.labels.join("    ")) + 34);
  }
  return [...cards.values()];
}

function layOut(view) {
  const compound = view.ops.some((op) => op.blocks);
  const graph = new dagre.graphlib.Graph({ compound });
  graph.setGraph({ nodesep: 24, edgesep: 12, ranksep: 28, marginx: 48, marginy: 36 });
  const boxOf = ([holder, index]) =>
    view.ops[holder].blocks > 1 ? `box${holder}.${index}` : `box${holder}`;
  const cards = cardsOf(view), boxes = [];
  const addBox = (id, parent, box) => {
    boxes.push(box);
    graph.setNode(id, box);
    if (parent) graph.setParent(id, parent);
  };
  for (const card of cards) {
    const [op] = card.ops, own = `box${op.number}`, around = op.place && boxOf(op.place);
    graph.setNode(card.id, card);
    if (op.blocks) addBox(own, around, { name: op.blocks > 1 ? "branch" : "loop" });
    for (const [index, name] of op.blocks > 1 ? ["then", "else"].entries() : []) {
      addBox(`${own}.${index}`, own, { name, isBranch: true });
    }
    if (op.blocks || around) graph.setParent(card.id, op.blocks ? own : around);
  }
  const labelled = new Set();
  for (const op of view.ops) {
    const sources = op.inputs.flatMap((input) => input.from.map((n) => [view.ops[n], input]));
    for (const [source, { name, type }] of sources) {
      if (source.card === op.card || graph.hasEdge(source.card.id, op.card.id)) continue;
      const text = labelled.has(`${source.number}${name}`) ? "" : shortened(type);
      labelled.add(`${source.number}${name}`);
      const size = text ? { width: 0.85 * widthOf(text), height: 12, labeloffset: 6 } : {};
      graph.setEdge(source.card.id, op.card.id, { text, ends: [source.card, op.card], ...size });
    }
    // What starts a block lies below the op that holds it, though no value need pass between them.
    const holder = op.place && view.ops[op.place[0]];
    if (holder && !sources.some(([source]) => source.number >= holder.number)) {
      if (!graph.hasEdge(holder.card.id, op.card.id)) graph.setEdge(holder.card.id, op.card.id, {});
    }
  }
  dagre.layout(graph);
  const edges = graph.edges().map((edge) => graph.edge(edge)).filter((edge) => edge.ends);
  return { ...graph.graph(), ops: view.ops, kernels: view.kernels, cards, boxes, edges };
}

// Drawing

// An edge leaves the bottom of a card and enters the top, so that it points at no single row.
function curve({ points: laid, ends: [from, to] }) {
  const port = (card, side, { x }) => {
    const reach = card.width / 2 - 16;
    return { x: card.x + reach * Math.tanh((x - card.x) / reach), y: card.y + side * card.height / 2 };
  };
  const points = [port(from, 1, laid[1]), ...laid.slice(1, -1), port(to, -1, laid.at(-2))];
  const at = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const bends = points.slice(1, -1).map((point, n) => {
    const next = points[n + 2], share = n + 3 === points.length ? 1 : 0.5;
    const end = { x: point.x + share * (next.x - point.x), y: point.y + share * (next.y - point.y) };
    return `Q${at(point)} ${at(end)}`;
  });
  return `M${at(points[0])}${bends.join("") || `L${at(points[1])}`}`;
}

const cornerOf = ({ x, y, width, height }) => `translate(${x - width / 2} ${y - height / 2})`;

function drawCard(card) {
  const { width, height, ops } = card, isFused = ops.length > 1;
  const rows = ops.map((op, n) => {
    const top = PADDING + (isFused ? CAPTION : 0) + n * ROW, y = ROW / 2;
    op.y = card.y - height / 2 + top + y;
    op.row = svg("g", { class: `row ${op.kind}`, transform: `translate(0 ${top})` },
      svg("rect", { x: 3, width: width - 6, height: ROW, rx: 4 }),
      svg("circle", { cx: 13, cy: y, r: 3.5 }),
      svg("text", { class: "name", x: 23, y }, op.labels[0]),
      svg("text", { class: "note", x: width - 10, y }, op.labels[1]));
    op.row.onclick = () => choose(op);
    return op.row;
  });
  const caption = svg("text", { class: "caption", x: 10, y: 13 }, `${ops.length} ops fused`);
  return svg("g", { class: `card ${card.kind}${isFused ? " fused" : ""}`, transform: cornerOf(card) },
    svg("rect", { class: "box", width, height, rx: card.kind === "end" ? height / 2 : 7 }),
    ...(isFused ? [caption] : []), ...rows);
}

function draw(view) {
  const laid = layOut(view);
  const boxes = laid.boxes.map((box) => svg("g", { transform: cornerOf(box) },
    svg("rect", {
      class: `region${box.isBranch ? " branch" : ""}`, width: box.width, height: box.height, rx: 12,
    }),
    svg("rect", { class: "tag", x: 10, y: -8, width: widthOf(box.name) + 12, height: 16, rx: 8 }),
    svg("text", { class: "region-name", x: 16 }, box.name)));
  for (const edge of laid.edges) edge.path = svg("path", { class: "edge", d: curve(edge) });
  const shapes = laid.edges.filter((edge) => edge.text).map((edge) =>
    svg("text", { class: "shape", x: edge.x - edge.width / 2, y: edge.y }, edge.text));
  const arrow = svg("marker", {
    id: "arrow", refX: 7, refY: 3.5, markerWidth: 7, markerHeight: 7, orient: "auto",
    markerUnits: "userSpaceOnUse",
  }, svg("path", { d: "M0 0L7 3.5L0 7z" }));
  laid.picture = svg("svg", { viewBox: `0 0 ${laid.width} ${laid.height}` },
    svg("defs", {}, arrow), ...laid.edges.map((edge) => edge.path), ...boxes, ...shapes,
    ...laid.cards.map(drawCard));
  return laid;
}

function show(name) {
  for (const tab of byId("views").children) tab.setAttribute("aria-pressed", tab.textContent === name);
  stage.replaceChildren(html("p", {}, "Laying out…"));
  setTimeout(() => {
    try {
      if (!drawings.has(name)) drawings.set(name, draw(model.views[name]));
    } catch (error) {
      return stage.replaceChildren(html("p", {}, `This graph cannot be drawn: ${error.message}`));
    }
    const place = chosen?.location;
    drawing = drawings.get(name);
    stage.replaceChildren(drawing.picture);
    setZoom(Math.max(0.85, Math.min(1, stage.clientWidth / drawing.width)));
    find();
    const twin = place && drawing.ops.find((op) => op.location === place);
    choose(twin || null);
    scrollToOp(twin || drawing.ops[0], "instant");
  }, 20);
}

// The panel

function section(title, rows) {
  const lines = rows.map((cells) => html("tr", {}, ...cells.map((cell) => html("td", {}, cell))));
  return rows.length ? [html("h3", {}, title), html("table", {}, ...lines)] : [];
}

const link = (op, text = op.title ?? op.name) => button(text, () => visit(op));

function summary() {
  const counts = new Map();
  for (const op of drawing.ops) counts.set(op.name, (counts.get(op.name) ?? 0) + 1);
  const ends = (name, side) =>
    drawing.ops.filter((op) => op.name === name).map((op) => [link(op), op[side][0].type]);
  const searchFor = (name) => button(name, () => { search.value = name; find(); step(1); });
  const kernels = drawing.kernels ? [["Kernels", String(drawing.kernels.length)]] : [];
  const keys = Object.entries(KINDS).filter(([kind]) => drawing.ops.some((op) => op.kind === kind));
  return [
    ...section("Model", [...Object.entries(model.facts), ...kernels]),
    ...section("Inputs", ends("data", "outputs")),
    ...section("Outputs", ends("fetch", "inputs")),
    html("h3", {}, "Key"),
    ...keys.map(([kind, text]) => html("p", { class: `key ${kind}` }, text)),
    ...section("Ops in this view", [...counts].sort((a, b) => b[1] - a[1])
      .map(([name, count]) => [searchFor(name), String(count)])),
  ];
}

function details(op) {
  const source = ({ name, from }) => {
    const maker = drawing.ops[from[0]];
    return maker ? link(maker, `${name} ${maker.title ?? maker.name}`) : name;
  };
  const how = [
    ["Arithmetic", op.flops],
    ["Kernel", op.kernel ? op.kernel.launches.join(", ") : drawing.kernels && op.kind !== "end" && KINDS[op.kind]],
    ["Fused with", op.card.ops.filter((other) => other !== op).map((other) => other.name).join(", ")],
  ];
  return [
    button("Close", () => choose(null)),
    html("h2", {}, op.title ?? op.name),
    html("p", {}, op.location),
    ...section("Inputs", op.inputs.map((input) => [source(input), input.type])),
    ...section("Results", op.outputs.map(({ name, type }) => [name, type])),
    ...section("Attributes", Object.entries(op.attrs)),
    ...section("Running", how.filter(([, text]) => text)),
    ...section("Used by", op.users.map((user) => [link(user), user.outputs[0]?.type ?? ""])),
  ];
}

function choose(op) {
  chosen?.row.classList.remove("chosen");
  chosen = op;
  op?.row.classList.add("chosen");
  for (const edge of drawing.edges) edge.path.classList.toggle("chosen", edge.ends.includes(op?.card));
  panel.replaceChildren(...(op ? details(op) : summary()));
  panel.scrollTop = 0;
  const position = matches.includes(op) ? `${matches.indexOf(op) + 1} of ` : "";
  byId("found").value = search.value.trim() ? `${position}${matches.length}` : "";
}

// Searching and moving

function find() {
  const plain = (text) => text.toLowerCase().replaceAll("×", "x");
  const words = plain(search.value).split(/\s+/).filter(Boolean);
  matches = drawing.ops.filter((op) => {
    const held = op.inputs.filter((input) => !input.from.length);
    const values = [...held, ...op.outputs].flatMap(({ name, type }) => [name, type]);
    op.text ??= plain([op.name, op.title, op.location.replace(/^[^,]*/, ""), ...values].join(" "));
    const isMatch = words.length > 0 && words.every((word) => op.text.includes(word));
    op.row.classList.toggle("match", isMatch);
    return isMatch;
  }).sort((a, b) => a.y - b.y);
  const mark = (kind, y, height) => html("div", {
    class: kind,
    style: `top:${(100 * (y - height / 2)) / drawing.height}%;height:${(100 * height) / drawing.height}%`,
  });
  byId("marks").replaceChildren(
    ...drawing.cards.map((card) => mark(card.kind, card.y, card.height)),
    ...matches.map((op) => mark("match", op.y, ROW)));
}

function step(direction) {
  const from = matches.includes(chosen) ? matches.indexOf(chosen) : Math.min(0, -direction);
  if (matches.length) visit(matches.at((from + direction) % matches.length));
  else choose(null);
}

function scrollToOp(op, behavior) {
  const [left, top] = [op.card.x * zoom - stage.clientWidth / 2, op.y * zoom - stage.clientHeight / 2];
  stage.scrollTo({ left, top, behavior });
}

function visit(op) {
  choose(op);
  scrollToOp(op, Math.abs(op.y * zoom - stage.scrollTop) < 2000 ? "smooth" : "instant");
}

// The point (x, y) of the stage stays where it is.
function setZoom(wanted, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const [frame, before] = [stage, drawing.picture].map((node) => node.getBoundingClientRect());
  const [across, down] = [(frame.x + x - before.x) / zoom, (frame.y + y - before.y) / zoom];
  zoom = Math.min(3, Math.max(0.02, wanted));
  fill(drawing.picture, { width: drawing.width * zoom, height: drawing.height * zoom }, []);
  stage.scrollTo(across * zoom - x, down * zoom - y);
  byId("fit").textContent = `${Math.round(100 * zoom)}%`;
  stage.onscroll();
}

stage.onscroll = () => Object.assign(byId("window").style, {
  top: `${(100 * stage.scrollTop) / stage.scrollHeight}%`,
  height: `${(100 * stage.clientHeight) / stage.scrollHeight}%`,
});
stage.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse" && event.target !== stage) {
    stage.scrollBy(-event.movementX, -event.movementY);
  }
};
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const { x, y } = stage.getBoundingClientRect();
  setZoom(zoom * Math.exp(-event.deltaY / 400), event.clientX - x, event.clientY - y);
}, { passive: false });
byId("map").onpointerdown = byId("map").onpointermove = (event) => {
  const share = event.offsetY / byId("map").clientHeight;
  if (event.buttons === 1) stage.scrollTop = share * stage.scrollHeight - stage.clientHeight / 2;
};
byId("smaller").onclick = () => setZoom(zoom / 1.25);
byId("larger").onclick = () => setZoom(zoom * 1.25);
byId("fit").onclick = () => setZoom(Math.min(1, stage.clientWidth / drawing.width));
byId("finder").onsubmit = (event) => event.preventDefault();
search.oninput = () => { find(); choose(null); step(1); };
search.onkeydown = (event) => { if (event.key === "Enter") step(event.shiftKey ? -1 : 1); };
document.onkeydown = (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  }
};

document.title = byId("title").textContent = model.title;
byId("views").append(...Object.keys(model.views).map((name) => button(name, () => show(name))));
show(Object.keys(model.views)[0]);
