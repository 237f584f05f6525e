// Chooses a view from the address, keeps it up to date, and handles signing in.

import { SignedOut, api, button, card, duration, field, form, h } from "./parts.js";
import { VIEWS } from "./views.js";

const REFRESH_MS = 2000;
const [main, notices] = ["view", "notices"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));

/** @type {{name: string, view: import("./views.js").View, body: HTMLElement} | null} */
let shown = null;
let latestUpdate = 0;
/** @type {WeakMap<HTMLElement, string>} */
const drawnFrom = new WeakMap();

/**
 * Draws only when the data has changed, so that focus and selections last.
 * @type {(place: HTMLElement, data: any, draw: (data: any) => any) => void}
 */
function redraw(place, data, draw) {
  if (drawnFrom.get(place) === JSON.stringify(data)) return;
  drawnFrom.set(place, JSON.stringify(data));
  const stops = () => /** @type {any[]} */ ([...place.querySelectorAll("a, button, summary")]);
  const focused = stops().indexOf(document.activeElement);
  const opened = [...place.querySelectorAll("details")].map((details) => details.open);
  place.replaceChildren(...[draw(data)].flat(2).filter(Boolean));
  place.querySelectorAll("details").forEach((details, at) => (details.open = Boolean(opened[at])));
  stops()[focused]?.focus({ preventScroll: true });
}

/** @type {(pause: any, shutGroups: string[]) => HTMLElement} */
function drawPause({ client, group, seconds_left }, shutGroups) {
  const audience = group ? `group ${group}` : (client ?? "everyone");
  const leavesGroupsShut = !client && !group && shutGroups.length > 0;
  return h(".notice.row", {},
    h("span.grow", {},
      `Blocking is paused for ${audience}, for another ${duration(seconds_left)}.`,
      leavesGroupsShut && ` Groups that block by default stay shut: ${shutGroups.join(", ")}.`),
    button("Resume", () => api("pause", { duration: "0s", client, group })));
}

/** @param {any} state */
function drawNotices({ not_ready, held_back = [], enforce, pauses = [], groups = [] }) {
  const texts = new Set([not_ready, ...held_back, enforce === false && "`enforce = false`: blocks are only logged."]);
  const isPaused = (/** @type {string} */ name) => pauses.some((/** @type {any} */ pause) => pause.group === name);
  const shutGroups = groups.flatMap((/** @type {any} */ { name, is_closed }) => (is_closed && !isPaused(name) ? [name] : []));
  return [
    [...texts].filter(Boolean).map((text) => h(".notice", { role: "alert" }, text)),
    pauses.map((/** @type {any} */ pause) => drawPause(pause, shutGroups)),
  ];
}

async function update() {
  if (!shown) return;
  const [{ name, view, body }, turn] = [shown, ++latestUpdate];
  try {
    const overview = name === "setup" ? {} : await api("overview");
    const data = await view.load(overview);
    if (turn !== latestUpdate) return;
    const { not_ready, held_back, enforce, pauses, groups } = overview;
    redraw(notices, { not_ready, held_back, enforce, pauses, groups }, drawNotices);
    redraw(body, data, view.draw);
  } catch (error) {
    if (turn !== latestUpdate) return;
    if (error instanceof SignedOut) showSignIn();
    else redraw(notices, { not_ready: /** @type {Error} */ (error).message }, drawNotices);
  }
}

function showSignIn() {
  shown = null;
  const token = field("Token or sign-in link", { type: "password", className: "grow", required: true });
  const signIn = async () => {
    localStorage.setItem("token", token.value.replace(/.*token=/, "").trim());
    await api("overview");
    show();
  };
  main.replaceChildren(h("h1", {}, "Sign in"), card("",
    h("p", {}, "Run this where bloomgate runs, then open the link that it prints, or paste it here."),
    h("pre", {}, "bloomgate dashboard"), form(signIn, token, h("button.main", {}, "Sign in"))));
}

async function show() {
  const address = new URLSearchParams(location.hash.slice(1));
  const offered = address.get("token");
  if (offered) {
    history.replaceState(null, "", "#overview");
    // Any page can link here with a wrong token, and that must not sign anyone out.
    const isGood = (await fetch("api/overview", { headers: { Authorization: `Bearer ${offered}` } })).ok;
    if (isGood) localStorage.setItem("token", offered);
  }
  const name = Object.keys(VIEWS).find((name) => address.has(name)) ?? "overview";
  shown = { name, view: VIEWS[name](address), body: h(".stack") };
  document.title = `${shown.view.title} · bloomgate`;
  document.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null));
  const hasWideControls = ["log", "why", "rules"].includes(name);
  main.replaceChildren(h(".row", {}, h(hasWideControls ? "h1.lead" : "h1.grow", {}, shown.view.title), shown.view.controls), shown.body);
  await update();
}

addEventListener("hashchange", show);
addEventListener("changed", update);
setInterval(() => document.hidden || shown?.view.isStill || update(), REFRESH_MS);
show();
