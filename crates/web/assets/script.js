// Pages are whole without this. It refreshes their live parts, sends actions in place, follows output and moves the graph.
"use strict";

const REFRESH_MILLISECONDS = 1000;
const KEPT_OUTPUT_CHARS = 200_000;
const MOST_OUTPUT_BYTES = 20 << 20;

const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// Before the page is drawn, so that it does not flash.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme = theme;
}

// Changes only what differs, so that focus, ticks, selected text and a click in progress survive a refresh.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const identity = (node) => `${node.nodeName} ${node.getAttribute?.("name")} ${node.getAttribute?.("value")}`;
  if (shown.nodeType !== Node.ELEMENT_NODE || identity(shown) !== identity(fresh)) return shown.replaceWith(fresh);
  for (const { name } of [...shown.attributes]) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const [old, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, place) => (place < old.length ? patch(old[place], child) : shown.append(child)));
  old.slice(wanted.length).forEach((child) => child.remove());
}

async function refresh() {
  const address = location.href;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(15_000) });
    if (response.redirected) return location.assign(response.url);
    const page = await parse(response);
    byId("connection").textContent = page.getElementById("outcome")?.textContent ?? "";
    byId("connection").hidden = response.ok;
    if (address !== location.href) return;
    for (const fresh of page.querySelectorAll("[data-live]")) if (byId(fresh.id)) patch(byId(fresh.id), fresh);
    followOutput();
    fitOnce();
  } catch {
    byId("connection").textContent = "Reconnecting…";
    byId("connection").hidden = false;
  }
}

async function keepFresh() {
  for (;;) {
    await pause(REFRESH_MILLISECONDS);
    if (!document.hidden) await refresh();
  }
}

let toastTimer;
function toast(text, isProblem) {
  Object.assign(byId("toast"), { textContent: text, className: isProblem ? "problem" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), isProblem ? 12_000 : 4000);
}

async function act(event) {
  if (!event.target.matches("form.actions")) return;
  event.preventDefault();
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) return;
  try {
    const body = new URLSearchParams(new FormData(event.target, event.submitter));
    const response = await fetch("/console/act", { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    toast((await parse(response)).getElementById("outcome").textContent, !response.ok);
    await refresh();
  } catch {
    toast("The server did not answer. Look whether the change was made before you try again.", true);
  }
}

let following = { address: null, stop: new AbortController() };
async function followOutput() {
  const [address, box] = [byId("output-source")?.href ?? null, byId("output")];
  if (address === following.address) return;
  following.stop.abort();
  following = { address, stop: new AbortController() };
  const { signal } = following.stop;
  box.hidden = !address;
  while (address && !signal.aborted) {
    try {
      const response = await fetch(address, { signal });
      if (response.ok && !response.redirected) return await readInto(box, response.body.getReader());
    } catch {
      // The leader has changed, or the server is away: read it again from the start.
    }
    await pause(REFRESH_MILLISECONDS);
  }
}

async function readInto(box, reader) {
  const decoder = new TextDecoder();
  let [text, bytes] = ["", 0];
  for (let piece; !(piece = await reader.read()).done; ) {
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    text = (text + decoder.decode(piece.value, { stream: true })).slice(-KEPT_OUTPUT_CHARS);
    bytes += piece.value.length;
    const isEnough = bytes > MOST_OUTPUT_BYTES;
    box.textContent = isEnough ? `${text}\n── This is the end of the first 20 MiB; \`quoron logs\` has all.` : text;
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
    if (isEnough) return reader.cancel();
  }
}

const view = { x: 0, y: 0, scale: 1, isFitted: false };
function move(changes) {
  Object.assign(view, changes);
  byId("view").setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  byId("picture").classList.toggle("far", view.scale < 0.45);
}

function fit() {
  const [frame, { width, height }] = [byId("picture").getBoundingClientRect(), byId("scene").dataset];
  const scale = Math.min(1.1, (frame.width - 32) / width, (frame.height - 32) / height);
  move({ scale, x: (frame.width - width * scale) / 2, y: (frame.height - height * scale) / 2, isFitted: width > 0 });
}

function fitOnce() {
  if (byId("picture") && !view.isFitted) fit();
}

function zoom(factor, point) {
  if (!factor) return fit();
  const frame = byId("picture").getBoundingClientRect();
  const [x, y] = point ? [point.clientX - frame.left, point.clientY - frame.top] : [frame.width / 2, frame.height / 2];
  const scale = Math.min(3, Math.max(0.005, view.scale * factor));
  move({ scale, x: x - ((x - view.x) * scale) / view.scale, y: y - ((y - view.y) * scale) / view.scale });
}

function steerGraph(picture) {
  let dragged = 0;
  picture.addEventListener("dragstart", (event) => event.preventDefault());
  picture.addEventListener("pointerdown", () => (dragged = 0));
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
    const node = event.target.closest("a.node");
    if (event.detail > 0 && dragged > 5) return event.preventDefault();
    if (!node || !byId("panel")) return;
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
    else zoom(factor);
  });
  // Tabbing to a task brings it into sight.
  picture.addEventListener("focusin", ({ target }) => {
    const [frame, node] = [picture.getBoundingClientRect(), target.getBoundingClientRect()];
    const isOutside = node.left < frame.left || node.right > frame.right || node.top < frame.top || node.bottom > frame.bottom;
    if (!target.matches("a.node:focus-visible") || !isOutside) return;
    move({ x: view.x + frame.left + frame.width / 2 - node.left, y: view.y + frame.top + frame.height / 2 - node.top });
  });
  for (const button of document.querySelectorAll("[data-zoom]")) button.addEventListener("click", () => zoom(Number(button.dataset.zoom)));
  fit();
}

function signInByLink() {
  const [form, code] = [byId("sign-in"), location.hash.slice(1)];
  if (!form || !code) return;
  history.replaceState(null, "", location.pathname);
  form.elements.token.value = code;
  form.submit();
}

addEventListener("hashchange", signInByLink);
addEventListener("DOMContentLoaded", () => {
  signInByLink();
  byId("theme")?.addEventListener("click", switchTheme);
  byId("all")?.addEventListener("change", ({ target }) => {
    for (const box of document.querySelectorAll("td.tick input")) box.checked = target.checked;
  });
  // What is saved is what was previewed.
  byId("editor")?.addEventListener("input", () => byId("save")?.remove());
  document.addEventListener("submit", act);
  if (byId("picture")) steerGraph(byId("picture"));
  if (byId("output")) followOutput();
  if (document.querySelector("[data-live]") && !document.querySelector(".still")) keepFresh();
});
