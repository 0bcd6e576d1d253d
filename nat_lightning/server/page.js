// The server's page. Only textContent is ever set, so that no text is read as markup.
"use strict";
const element = (id) => document.getElementById(id);
const SETTINGS = ["iterations", "length_beam", "beam", "layers"];
const NOTHING = "·";
const LONGEST_PAUSE_MS = 1000;  // in the typing, after which even a slow request is replaced
const TIMEOUT_MS = 30_000;

let server;  // the latest reply of /frontend/settings
const model = () => server.models[element("model").selectedIndex];
const pairOf = ({ source, target }) => `${source.code} ${target.code}`;

// ---- The fields ----

// What the user has entered outlives a reload, but not the tab. Browsers may refuse to store it.
const entered = { settings: {} };
try { Object.assign(entered, JSON.parse(sessionStorage.getItem("nat-lightning"))); } catch {}

function remember({ id, value }) {
  if (SETTINGS.includes(id)) (entered.settings[pairOf(model())] ??= {})[id] = value;
  else entered[id] = value;
  try { sessionStorage.setItem("nat-lightning", JSON.stringify(entered)); } catch {}
}

// Fits the fields to the server, which may have been restarted with other models or a key.
function offerModels(latest) {
  if (JSON.stringify(latest) === JSON.stringify(server)) return;
  const select = element("model"), pair = select.value || entered.model;
  const before = server && model();
  server = latest;
  select.replaceChildren(...server.models.map((each) => {
    const name = `${each.source.name} → ${each.target.name} (${each.name})`;
    return new Option(name, pairOf(each), false, pairOf(each) === pair);
  }));
  element("key").parentElement.hidden = !server.keyRequired;
  offerSettings(select.value === pair && before?.name === model().name);
}

function offerSettings(keepsValues) {
  const { settings, source, target, example } = model(), text = element("source");
  for (const name of SETTINGS) {
    const input = element(name), offered = settings[name];
    if (offered && (!keepsValues || input.parentElement.hidden)) {
      input.value = entered.settings[pairOf(model())]?.[name] ?? offered.default;
    }
    input.max = offered?.max ?? "";
    input.parentElement.hidden = !offered;
  }
  for (const id of ["source", "sentence", "input"]) element(id).lang = source.code;
  for (const id of ["translation", "result"]) element(id).lang = target.code;
  text.placeholder = `Type or paste text in ${source.name}`;
  if (entered.source === undefined) {
    text.value = example ?? "";
    text.setSelectionRange(0, text.value.length);  // so that typing replaces it
  }
}

function faultOf(id) {
  const { value, max, labels, parentElement } = element(id);
  if (parentElement.hidden) return "";
  if (id === "key") {
    if (server.keyAccepted) return "";
    return value ? "The server does not accept this key." : "This server needs an API key.";
  }
  if (id === "source") {
    const [size, limit] = [[...value].length, server.charLimit];
    if (size <= limit) return "";
    return `The text has ${size.toLocaleString("en")} characters, and this server takes up to ` +
      `${limit.toLocaleString("en")}. Translate it in parts.`;
  }
  if (/^\d+$/.test(value) && value >= 1 && value <= Number(max)) return "";
  return `${labels[0].textContent} must be a whole number from 1 to ${max}.`;
}

// Marks each wrong field, and returns their labels.
function checkFields() {
  return ["key", "source", ...SETTINGS].filter((id) => {
    const fault = faultOf(id), note = element(`${id}-fault`);
    if (note.textContent !== fault) {
      note.textContent = fault;
      if (fault && element(id) === document.activeElement) note.scrollIntoView({ block: "nearest" });
    }
    element(id).setAttribute("aria-invalid", Boolean(fault));
    return fault;
  }).map((id) => element(id).labels[0].textContent);
}

// Every setting is sent, since the server's defaults may change under an open page.
function fields() {
  const { source, target, settings } = model();
  const values = Object.keys(settings).map((name) => [name, Number(element(name).value)]);
  return { q: element("source").value, source: source.code, target: target.code, ...Object.fromEntries(values) };
}

// ---- What is shown ----

function show({ translation = "", time = "", status = "", error = "" }) {
  document.body.classList.remove("waiting");
  element("translation").removeAttribute("aria-busy");
  for (const [id, text] of Object.entries({ translation, time, status, error })) element(id).textContent = text;
  element("status").className = "fault";
  element("failure").hidden = !error;
  element("example").hidden = Boolean(element("source").value) || !(server && model().example);
  if (!translation) showTrace({ note: error || status ? "There is no trace without a translation." : undefined });
}

function showWaiting() {
  document.body.classList.add("waiting");
  element("translation").setAttribute("aria-busy", true);
  element("status").className = "help";
  element("status").textContent = server ? "Translating…" : "Connecting…";
}

let stages = [];  // of the trace that is shown

function showTrace({ sentence = "", input = "", translation = "", trace = [], note }) {
  document.body.classList.remove("tracing");
  stages = trace;
  element("note").textContent = (server && model().whyNoTrace) || note || noteOn(sentence, trace);
  element("drawing").hidden = !trace.length;
  for (const [id, text] of Object.entries({ sentence, input, result: translation })) element(id).textContent = text;
  for (const each of document.querySelectorAll(".changed-input")) each.hidden = input === sentence;
  drawStages();
  const tokens = trace.flatMap((stage) => stage.tokens);
  const marks = {
    start: tokens.some((token) => token.startsWith("▁")),
    continued: tokens.some((token) => token.endsWith("@@")),
    byte: tokens.some((token) => /^<0x\w\w>$/.test(token)),
    nothing: tokens.includes(NOTHING),
    changed: element("stages").querySelector(".changed"),
    given: element("stages").querySelector(".given"),
  };
  for (const [mark, isUsed] of Object.entries(marks)) element(`on-${mark}`).hidden = !isUsed;
}

function noteOn(sentence, trace) {
  if (!sentence) return "Type a sentence to see what each decoder layer writes in each pass.";
  if (!trace.length) return "The text at the cursor has no words to translate, so it is copied.";
  if (trace[0].layer > 1) {
    return "This model writes one token after another, from its last layer only, so its trace is one row.";
  }
  return "Each row is what one decoder layer writes in one pass, for the sentence at the cursor.";
}

// Draws one table to measure its columns. Those that do not fit then go on in further tables.
function drawStages() {
  const box = element("stages"), whole = table(0, Infinity);
  box.replaceChildren(whole);
  if (box.scrollWidth <= box.clientWidth) return;
  const longest = [...whole.rows].reduce((a, b) => (b.cells.length > a.cells.length ? b : a));
  const [header, ...columns] = [...longest.cells].map((each) => each.getBoundingClientRect());
  const room = box.clientWidth - header.width - 8, starts = [0];
  columns.forEach((column, index) => {
    if (index && column.right - columns[starts.at(-1)].left > room) starts.push(index);
  });
  box.replaceChildren(...starts.map((start, index) => table(start, starts[index + 1] ?? Infinity)));
}

function table(start, end) {
  const made = document.createElement("table");
  let pass;
  stages.forEach((stage, index) => {
    const above = stages[index - 1];
    if (stage.pass !== above?.pass) pass = made.createTBody();
    const row = pass.insertRow(), header = row.appendChild(document.createElement("th"));
    header.scope = "row";
    header.textContent = `pass ${stage.pass}, layer ${stage.layer}`;
    stage.tokens.slice(start, end).forEach((_, offset) => cell(row, stage, start + offset, above));
  });
  return made;
}

function cell(row, stage, column, above) {
  const token = stage.tokens[column], probability = stage.probabilities[column];
  const made = row.insertCell();
  made.appendChild(document.createElement("bdi")).textContent = token;
  if (token === NOTHING) return;
  made.appendChild(document.createElement("small")).textContent = probability.toFixed(2);
  made.className = probability >= 0.7 ? "sure" : probability >= 0.4 ? "unsure" : "doubtful";
  made.classList.toggle("given", !stage.masked[column]);
  made.classList.toggle("changed", above !== undefined && above.tokens[column] !== token);
}

// ---- Requests: one at a time ----

let flight;  // the AbortController of the update that is under way
let timer, editedAt = 0, pause = 0, timeout = TIMEOUT_MS;
let edits = 0, shownEdit, tracedAt;  // the edit whose translation is shown, and its trace's cursor

// Returns the reply's fields, which must pass `isExpected`, or throws an error in plain words.
async function ask(route, body, signal, isExpected) {
  const timeLimit = AbortSignal.timeout(timeout);
  let response, text, reply;
  try {
    response = await fetch(route, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...body, api_key: element("key").value.trim() }),
      signal: AbortSignal.any([signal, timeLimit]),
    });
    text = await response.text();
  } catch {
    if (!timeLimit.aborted) throw new Error("The server did not answer. Check that it is running.");
    const seconds = timeout / 1000;
    timeout *= 2;  // or a slow model could never finish a long text
    throw new Error(`The server did not answer within ${seconds} seconds.`);
  }
  try { reply = JSON.parse(text); } catch {}
  if (response.ok && reply && isExpected(reply)) return { ...reply, timing: response.headers.get("Server-Timing") };
  const reason = typeof reply?.error === "string" ? reply.error : "";
  if (response.ok) throw new Error(`Something other than the translation server answered. ${reason}`);
  if (response.status === 400 && reason) throw new Error(reason);
  throw new Error(`The request failed with status ${`${response.status} ${response.statusText}`.trim()}. ${reason}`);
}

async function translated(signal, isCurrent) {
  const latest = await ask("frontend/settings", {}, signal, (reply) => reply.models?.length);
  if (!isCurrent()) return {};
  offerModels(latest);
  const wrong = checkFields();
  if (wrong.length) return { status: `Check ${wrong.length > 1 ? "the marked fields" : wrong[0]}` };
  if (!element("source").value.trim()) return {};
  const started = performance.now();
  const reply = await ask("translate", fields(), signal, (each) => typeof each.translatedText === "string");
  const total = performance.now() - started, inServer = /dur=([\d.]+)/.exec(reply.timing)?.[1] ?? total;
  // A slow model is asked only after a longer pause in the typing.
  pause = Math.min(Math.max(total, server.frontendTimeout), LONGEST_PAUSE_MS);
  timeout = Math.max(TIMEOUT_MS, 1000 * Math.ceil(total / 500));
  return {
    translation: reply.translatedText,
    time: `Translated in ${Number(inServer).toFixed(1)} ms. The round trip took ${total.toFixed(0)} ms.`,
  };
}

// The server counts code points, and JavaScript counts UTF-16 units.
const cursor = () => [...element("source").value.slice(0, element("source").selectionStart)].length;

const needsTrace = () =>
  element("trace").open && element("translation").textContent && !model().whyNoTrace && tracedAt !== cursor();

// Brings the translation up to date, or else the trace, which so adds nothing to the time shown.
async function update() {
  flight?.abort();  // the server then drops its work
  const own = (flight = new AbortController()), edit = edits;
  const isCurrent = () => edit === edits && flight === own;
  if (shownEdit !== edit) {
    const result = await translated(own.signal, isCurrent).catch(({ message }) => ({ error: message }));
    if (isCurrent()) {
      [shownEdit, tracedAt] = [edit, undefined];
      show(result);
      if (server && model().whyNoTrace) showTrace({});
    }
  }
  if (isCurrent() && needsTrace()) {
    document.body.classList.add("tracing");
    tracedAt = cursor();
    const result = await ask("trace", { ...fields(), cursor: tracedAt }, own.signal, (each) => Array.isArray(each.trace))
      .catch(({ message }) => ({ note: message }));
    if (isCurrent()) showTrace(result);
  }
  if (flight !== own) return;
  flight = undefined;
  schedule();
}

// An update that is under way may finish, unless the typing pauses for long.
function schedule() {
  clearTimeout(timer);
  if (shownEdit === edits && (flight || !needsTrace())) return;
  const wait = flight ? LONGEST_PAUSE_MS : pause || server?.frontendTimeout || 0;
  timer = setTimeout(update, editedAt + wait - performance.now());
}

function edited() {
  edits++;
  editedAt = performance.now();
  showWaiting();
  schedule();
}

function moved() {
  if (shownEdit !== edits) return;
  editedAt = performance.now();
  schedule();
}

function restart() {
  element("failure").hidden = true;
  edits++;
  showWaiting();
  clearTimeout(timer);
  update();
}

document.addEventListener("input", ({ target }) => {
  remember(target);
  if (target.id === "model") offerSettings(false);
  if (target.id === "source") element("example").hidden = true;
  edited();
});
element("source").addEventListener("selectionchange", moved);
element("trace").addEventListener("toggle", () => { drawStages(); moved(); });
element("retry").addEventListener("click", restart);
element("example").addEventListener("click", () => {
  element("source").value = model().example;
  element("source").focus({ preventScroll: true });
  element("source").dispatchEvent(new Event("input", { bubbles: true }));
});
addEventListener("resize", drawStages);

// Someone may have begun to type before this script arrived.
if (element("source").value) remember(element("source"));
element("source").value = entered.source ?? "";
element("key").value = entered.key ?? "";
restart();
