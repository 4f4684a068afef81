// Pages are whole without this. It signs in by a link, refreshes their live parts, sends actions in place, follows output
// and moves the graph.

const REFRESH_MILLISECONDS = 1000;
const KEPT_OUTPUT_CHARS = 200_000;
const MOST_OUTPUT_BYTES = 20 << 20;
// The first view of a graph shows a part of it rather than names too small to read.
const READABLE_SCALE = 0.6;

/** @param {string} id */
const find = (id) => document.getElementById(id);
/** An element that the page is known to have. @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (find(id));
/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
/** @param {Response} response */
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const tickBoxes = () => [.../** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll("td.tick input"))];

// Before the page is drawn, so that it does not flash.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme = theme;
}

/** @param {Element} element */
const identity = (element) => `${element.nodeName} ${element.getAttribute("name")} ${element.getAttribute("value")}`;

/**
 * Changes only what differs, so that focus, selected text and a click in progress survive a refresh.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element) || identity(shown) !== identity(fresh)) return shown.replaceWith(fresh);
  for (const { name } of [...shown.attributes]) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const [old, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
  for (const [place, child] of wanted.entries()) {
    if (place < old.length) patch(old[place], child);
    else shown.append(child);
  }
  for (const child of old.slice(wanted.length)) child.remove();
}

/** @param {Document} page */
function showLiveParts(page) {
  // A tick belongs to its task, whose row may move.
  const ticked = new Set(tickBoxes().flatMap((box) => (box.checked ? [box.value] : [])));
  for (const fresh of page.querySelectorAll("[data-live]")) if (find(fresh.id)) patch(byId(fresh.id), fresh);
  for (const box of tickBoxes()) box.checked = ticked.has(box.value);
}

let latestRefresh = 0;
async function refresh() {
  const number = ++latestRefresh;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
    if (response.redirected) return location.assign(response.url);
    const page = await parse(response);
    // A slow answer must not undo a newer one.
    if (number !== latestRefresh) return;
    byId("connection").textContent = page.getElementById("outcome")?.textContent ?? "Reconnecting…";
    byId("connection").hidden = response.ok;
    showLiveParts(page);
  } catch {
    byId("connection").textContent = "Reconnecting…";
    byId("connection").hidden = false;
  }
  followOutput();
  fitOnce();
}

async function keepFresh() {
  for (;;) {
    await pause(REFRESH_MILLISECONDS);
    if (!document.hidden) await refresh();
  }
}

let toastTimer = 0;
/**
 * @param {string} text
 * @param {boolean} isProblem
 */
function toast(text, isProblem) {
  Object.assign(byId("toast"), { textContent: text, className: isProblem ? "problem" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").setAttribute("hidden", ""), isProblem ? 12_000 : 4000);
}

/** @param {SubmitEvent} event */
async function act(event) {
  if (!(event.target instanceof HTMLFormElement && event.target.matches("form.actions"))) return;
  event.preventDefault();
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) return;
  try {
    const fields = [...new FormData(event.target, event.submitter)];
    const body = new URLSearchParams(fields.map(([name, value]) => [name, String(value)]));
    const response = await fetch("/console/act", { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    toast((await parse(response)).getElementById("outcome")?.textContent ?? `HTTP ${response.status}`, !response.ok);
    await refresh();
  } catch {
    toast("The server did not answer. Look whether the change was made before you try again.", true);
  }
}

let following = { address: "", stop: new AbortController(), isComplete: false };
async function followOutput() {
  const [address, box] = [find("output-source")?.getAttribute("href") ?? "", find("output")];
  if (!box || document.hidden || address === following.address) return;
  following.stop.abort();
  const reading = { address, stop: new AbortController(), isComplete: false };
  following = reading;
  const { signal } = reading.stop;
  box.hidden = !address;
  box.textContent = "";
  while (address && !signal.aborted) {
    try {
      const response = await fetch(address, { signal });
      if (response.ok && !response.redirected && response.body) {
        await readInto(box, response.body.getReader());
        reading.isComplete = true;
        return;
      }
    } catch {
      // The leader has changed, or the server is away: read it again from the start.
    }
    await pause(REFRESH_MILLISECONDS);
  }
}

// A browser opens only six HTTP/1 connections to a server, so streams in hidden tabs would block the visible one.
function followOnlyInSight() {
  if (document.hidden && !following.isComplete) {
    following.stop.abort();
    following.address = "";
  }
  followOutput();
}

/**
 * @param {HTMLElement} box
 * @param {ReadableStreamDefaultReader<Uint8Array>} reader
 */
async function readInto(box, reader) {
  const decoder = new TextDecoder();
  let [text, bytes, isCut] = ["", 0, false];
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    text += decoder.decode(piece.value, { stream: true });
    isCut ||= text.length > KEPT_OUTPUT_CHARS;
    text = text.slice(-KEPT_OUTPUT_CHARS);
    bytes += piece.value.length;
    const isEnough = bytes > MOST_OUTPUT_BYTES;
    const before = isCut ? "── Earlier output is left out here; the plain text has it.\n" : "";
    const after = isEnough ? "\n── This is the end of the first 20 MiB; `quoron logs` has all." : "";
    box.textContent = before + text + after;
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
    if (isEnough) return reader.cancel();
  }
}

const view = { x: 0, y: 0, scale: 1, isFitted: false };
/** @param {Partial<typeof view>} changes */
function move(changes) {
  Object.assign(view, changes);
  byId("view").setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  byId("picture").classList.toggle("far", view.scale < 0.45);
}

function fit(leastScale = 0) {
  const [frame, { dataset }] = [byId("picture").getBoundingClientRect(), byId("scene")];
  const [width, height] = [Number(dataset.width), Number(dataset.height)];
  const scale = Math.max(leastScale, Math.min(1.35, (frame.width - 24) / width, (frame.height - 24) / height));
  const [x, y] = [frame.width - width * scale, frame.height - height * scale].map((room) => Math.max(12, room / 2));
  move({ scale, x, y, isFitted: width > 0 });
}

function fitOnce() {
  if (find("picture") && !view.isFitted) fit(READABLE_SCALE);
}

/**
 * @param {number} factor 0 fits the graph.
 * @param {MouseEvent} [point] What stays in place.
 */
function zoom(factor, point) {
  if (!factor) return fit();
  const frame = byId("picture").getBoundingClientRect();
  const [x, y] = point ? [point.clientX - frame.left, point.clientY - frame.top] : [frame.width / 2, frame.height / 2];
  const scale = Math.min(3, Math.max(0.005, view.scale * factor));
  move({ scale, x: x - ((x - view.x) * scale) / view.scale, y: y - ((y - view.y) * scale) / view.scale });
}

/** @param {HTMLElement} picture */
function steerGraph(picture) {
  let dragged = 0;
  picture.addEventListener("dragstart", (event) => event.preventDefault());
  picture.addEventListener("pointerdown", () => {
    dragged = 0;
  });
  picture.addEventListener("pointermove", ({ buttons, movementX, movementY }) => {
    if (buttons !== 1) return;
    dragged += Math.abs(movementX) + Math.abs(movementY);
    move({ x: view.x + movementX, y: view.y + movementY });
  });
  picture.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 400), event);
  });
  picture.addEventListener("click", (event) => {
    const node = /** @type {Element} */ (event.target).closest("a.node");
    if (event.detail > 0 && dragged > 5) return event.preventDefault();
    if (!node || !find("panel")) return;
    event.preventDefault();
    history.replaceState(null, "", node.getAttribute("href"));
    refresh();
  });
  picture.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    const factor = { "+": 1.4, "=": 1.4, "-": 0.7, 0: 0 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || (!step && factor === undefined)) return;
    event.preventDefault();
    if (step) move({ x: view.x + step[0], y: view.y + step[1] });
    else zoom(factor ?? 0);
  });
  // Tabbing to a task brings it into sight.
  picture.addEventListener("focusin", ({ target }) => {
    if (!(target instanceof Element)) return;
    const [frame, node] = [picture.getBoundingClientRect(), target.getBoundingClientRect()];
    const isOutside = node.left < frame.left || node.right > frame.right || node.top < frame.top || node.bottom > frame.bottom;
    if (!target.matches("a.node:focus-visible") || !isOutside) return;
    move({ x: view.x + frame.left + frame.width / 2 - node.left, y: view.y + frame.top + frame.height / 2 - node.top });
  });
  for (const button of document.querySelectorAll("[data-zoom]")) button.addEventListener("click", () => zoom(Number(button.getAttribute("data-zoom"))));
  fitOnce();
}

function signInByLink() {
  const [form, code] = [find("sign-in"), location.hash.slice(1)];
  if (!(form instanceof HTMLFormElement) || !code) return;
  history.replaceState(null, "", location.pathname);
  form.token.value = code;
  form.submit();
}

addEventListener("hashchange", signInByLink);
addEventListener("DOMContentLoaded", () => {
  signInByLink();
  find("theme")?.addEventListener("click", switchTheme);
  find("all")?.addEventListener("change", () => {
    for (const box of tickBoxes()) box.checked = byId("all").matches(":checked");
  });
  // What is saved is what was previewed.
  find("editor")?.addEventListener("input", () => find("save")?.remove());
  document.addEventListener("submit", act);
  if (find("picture")) steerGraph(byId("picture"));
  document.addEventListener("visibilitychange", followOnlyInSight);
  followOutput();
  if (document.querySelector("[data-live]") && !document.querySelector(".still")) keepFresh();
});
