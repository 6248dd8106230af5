
"use strict";
// Text reaches the page only through `append`, which never reads it as markup.

const PAGE = 100;
const BARS = 96;
const [READ, CHANGE] = [0, 1];
const byId = id => document.getElementById(id);
const { rules, commands, hosts } = JSON.parse(byId("outline").textContent);
const once = make => { let value; return () => value ??= make(); };
const number = count => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(name, classes, ...children) {
  const made = document.createElement(name);
  made.className = classes;
  made.append(...children.filter(child => child));
  return made;
}

function button(classes, label, act) {
  const made = element("button", classes, label);
  made.addEventListener("click", act);
  return made;
}

/** Draws the items a page at a time, so that a list of any length opens at once. */
function paged(list, items, draw, first = PAGE) {
  list.replaceChildren();
  const extend = (from, until) => {
    const drawn = items.slice(from, until).map(draw);
    drawn.forEach(item => list.append(item));
    if (until < items.length) {
      const more = button("more", `Show more (${number(items.length - until)} left)`, () => {
        more.remove();
        const next = extend(until, until + 5 * PAGE)[0];
        next.tabIndex = -1;
        next.focus();
      });
      list.append(more);
    }
    return drawn;
  };
  return extend(0, first);
}

function fill(section, items, all, noun, draw, first) {
  const count = items.length === all ? counted(all, noun) : `${number(items.length)} of ${counted(all, noun)}`;
  byId(section).querySelector(".count").textContent = count;
  return paged(byId(section).querySelector(".list"), items, draw, first);
}

// The trees are most of the file. They are parsed after the first screen has been drawn.
const trees = once(() => JSON.parse(byId("trees").textContent));
const lowerTexts = once(() => trees().texts.map(text => text.toLowerCase()));

const files = once(() => {
  const { texts, commands: all } = trees();
  const found = new Map();
  all.forEach((nodes, command) => nodes.forEach(node => node[3].forEach(([[verb, object, error, findings], many, kind]) => {
    const isSearch = texts[error] === "ENOENT" && !texts[findings];
    if (kind > CHANGE || isSearch || !texts[object]) return;
    if (!found.has(object)) found.set(object, { object, many, rank: 0, verbs: new Set(), findings: new Set(), commands: [] });
    const file = found.get(object);
    file.verbs.add(texts[error] ? `${texts[verb]} failed` : texts[verb]);
    if (texts[findings]) texts[findings].split(", ").forEach(name => file.findings.add(name));
    file.rank = Math.max(file.rank, texts[findings] ? 2 : kind);
    if (file.commands.at(-1) !== command) file.commands.push(command);
  })));
  const order = (one, other) => other.rank - one.rank || (texts[one.object] < texts[other.object] ? -1 : 1);
  return [...found.values()].sort(order);
});

const [earliest, latest] = commands.reduce(
  ([least, most], { milliseconds }) => [Math.min(least, milliseconds), Math.max(most, milliseconds)], [Infinity, -Infinity]);
commands.forEach((command, place) => {
  command.place = place;
  command.bar = Math.floor(BARS * (command.milliseconds - earliest) / (latest - earliest + 1));
});
let chosenBar = null;

const has = (command, trait) => command.traits.includes(trait);
const prompt = command => has(command, "agent") ? "the agent itself: " : "$ ";
const badges = names => [...names].flatMap(name => [element("span", "badge", name), " "]);
const query = () => byId("search").value.trim().toLowerCase();
const says = (...texts) => texts.some(text => text?.toLowerCase().includes(query()));

function passesFilters(command) {
  return ["changes", "network", "failed"].every(trait => !byId(trait).checked || has(command, trait))
    && (!byId("findings-only").checked || command.findings.length > 0)
    && (byId("housekeeping").checked || !has(command, "housekeeping") || query() !== "");
}

const passes = command => passesFilters(command) && (chosenBar === null || command.bar === chosenBar);

function matchingCommands() {
  const wanted = query();
  const hits = wanted ? lowerTexts().map(text => text.includes(wanted)) : [];
  const inTree = command => trees().commands[command.place].some(
    ([, texts, , touches]) => texts.some(text => hits[text]) || touches.some(([texts]) => hits[texts[1]] || hits[texts[3]]));
  return commands.filter(command => passesFilters(command) && (!wanted || says(command.title, command.id, ...command.cause) || inTree(command)));
}

function link(place, label) {
  const command = commands[place];
  return button("link", label ?? prompt(command) + command.title, () => reveal(command));
}

function reveal(command) {
  if (!matchingCommands().includes(command) || !passes(command)) {
    byId("search").value = "";
    document.querySelectorAll("#controls [type=checkbox]").forEach(box => box.checked = false);
    byId("housekeeping").checked ||= has(command, "housekeeping");
    chosenBar = null;
    draw();
  }
  const listed = matchingCommands().filter(passes);
  const place = listed.indexOf(command);
  const row = fill("timeline", listed, commands.length, "command", drawCommand, place + PAGE)[place];
  row.open = true;
  row.scrollIntoView();
  row.firstChild.focus({ preventScroll: true });
}

function drawFindings() {
  const all = rules.flatMap(rule => rule.findings.map(finding => ({ rule, ...finding })));
  const listed = all.filter(({ rule, command, evidence, receipt }) => (command === null || passes(commands[command]))
    && says(rule.name, receipt, commands[command]?.title, ...evidence));
  listed.forEach((finding, place) => finding.isFirst = finding.rule !== listed[place - 1]?.rule);
  fill("findings", listed, all.length, "finding", ({ rule, isFirst, time, receipt, command, agent, evidence }) => element("div", "finding",
    isFirst && element("h3", "", element("span", `badge ${rule.risk}`, rule.risk), " ", element("strong", "", rule.name), " ", element("span", "dim", rule.why)),
    element("div", "row mono", element("span", "", time), element("span", "dim", receipt), element("div", "",
      command !== null && link(command, agent ? "the agent itself" : undefined),
      ...evidence.map(line => element("code", "", line))))));
}

function drawTouch([places, many, kind]) {
  const [verb, object, error, findings] = places.map(place => trees().texts[place]);
  return element("code", "touch", element("span", kind === READ ? "dim" : "warn", verb.padEnd(9)), ...badges(findings ? [findings] : []),
    error && element("span", "warn", `failed (${error})  `),
    (many > 1 || !object) && element("span", "dim", `${number(many)} ${object ? "paths in " : "more"}`), object);
}

function drawNode([depth, places, routine, touches]) {
  const [time, id, line, circumstances, findings, cause] = places.map(place => trees().texts[place]);
  const hits = query() ? touches.filter(([texts]) => lowerTexts()[texts[1]].includes(query())) : [];
  const list = element("div", "touches");
  paged(list, [...new Set([...hits, ...touches])], touch => element("div", "", drawTouch(touch)), 20);
  const node = element("div", "row node mono", element("span", "dim", time), element("span", "dim", id), element("div", "",
    cause && element("code", "dim cause", cause),
    element("code", "", ...badges(findings ? [findings] : []), element("strong", "", line)), element("code", "dim", circumstances),
    list, routine > 0 && element("code", "dim", counted(routine, "routine path"))));
  node.style.setProperty("--depth", depth);
  return node;
}

function drawCommand(command) {
  const [outcome, duration] = command.outcome;
  const row = element("details", "command", element("summary", "row mono",
    element("span", "", command.time), element("span", "dim", command.id), element("span", has(command, "failed") ? "warn" : "", outcome),
    element("span", "dim duration", duration), element("div", "",
      ...command.cause.map(line => element("code", "dim cause", line)),
      element("code", "", ...badges(new Set(command.findings)), element("span", "dim", prompt(command)), element("strong", "", command.title)),
      element("code", "dim", command.account))));
  row.addEventListener("toggle", () => {
    const tree = element("div", "tree");
    paged(tree, trees().commands[command.place], drawNode);
    row.append(tree);
  }, { once: true });
  return row;
}

function drawBars(listed) {
  const bars = Array.from({ length: BARS }, () => []);
  listed.forEach(command => bars[command.bar].push(command));
  const tallest = Math.max(...bars.map(bar => bar.length));
  const entry = chosenBar !== null && bars[chosenBar].length > 0 ? chosenBar : bars.findIndex(bar => bar.length > 0);
  byId("bars").replaceChildren(...bars.map((inside, place) => {
    if (inside.length === 0) return element("span", "");
    const flagged = inside.filter(command => command.findings.length > 0).length;
    const bar = button(flagged ? "flagged" : "", "", () => {
      chosenBar = chosenBar === place ? null : place;
      draw();
      byId("bars").children[place].focus();
    });
    bar.title = bar.ariaLabel = `${inside[0].time}: ${counted(inside.length, "command")}, ${flagged} with findings`;
    bar.ariaPressed = chosenBar === place;
    bar.tabIndex = place === entry ? 0 : -1;
    bar.style.height = `${20 + 80 * inside.length / tallest}%`;
    return bar;
  }));
  if (chosenBar !== null && entry !== chosenBar) chosenBar = null;
}

function drawEntry(what, subject, places) {
  const kept = places.filter(place => passes(commands[place]));
  const links = element("div", "");
  paged(links, kept, place => link(place), 3);
  return element("div", "entry", what, subject, links);
}

function drawFiles() {
  const { texts } = trees();
  const wanted = query();
  const listed = files().filter(file => file.commands.some(place => passes(commands[place]))
    && (!byId("changes").checked || file.rank > READ) && (!wanted || lowerTexts()[file.object].includes(wanted)));
  fill("files", listed, files().length, "path", file => drawEntry(
    element("code", file.rank > READ ? "warn" : "dim", [...file.verbs].join(", ")),
    element("code", "", ...badges(file.findings), file.many > 1 && element("span", "dim", `${number(file.many)} paths in `), texts[file.object]),
    file.commands), 25);
}

function drawHosts() {
  const listed = hosts.filter(host => host.commands.some(place => passes(commands[place])) && says(host.title));
  fill("hosts", listed, hosts.length, "endpoint", host => drawEntry(
    element("code", "dim", `${host.listened ? "listen" : "connect"} × ${number(host.count)}`),
    element("code", "", host.errors && element("span", "warn", `failed (${host.errors})  `), host.title), host.commands), 25);
}

function draw() {
  const matching = matchingCommands();
  drawBars(matching);
  drawFindings();
  fill("timeline", matching.filter(passes), commands.length, "command", drawCommand);
  drawHosts();
  if (document.readyState === "complete") drawFiles();
}

let pending;
byId("search").addEventListener("input", () => {
  clearTimeout(pending);
  pending = setTimeout(draw, 120);
});
document.querySelectorAll("[type=checkbox]").forEach(box => box.addEventListener("change", draw));
byId("bars").addEventListener("keydown", event => {
  const bars = [...byId("bars").querySelectorAll("button")];
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) bars[bars.indexOf(event.target) + step]?.focus();
});
document.addEventListener("keydown", event => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
const ends = [earliest, latest].map(end => commands.find(command => command.milliseconds === end)?.time);
byId("axis").append(...ends.map(time => element("span", "", time)));
draw();
window.addEventListener("load", () => setTimeout(drawFiles));
