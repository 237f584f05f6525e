// A view has controls, which stay put, and a body, which is drawn again when its data changes.

import {
  api, askIfDoubtful, button, card, changeRule, count, duration, faint, field, form, h, limits, ownRules, reversals, size, table, toast, whyLink,
} from "./parts.js";

/**
 * @typedef {object} View
 * @property {string} title
 * @property {any} [controls]
 * @property {(overview: any) => any} load
 * @property {(data: any) => any} draw
 * @property {boolean} [isStill] Loaded again only after an action.
 */

const BARS = 60;

/** @type {(groups: any[], name: string?) => any} */
const groupNamed = (groups, name) => groups.find((group) => group.name === name);

/** @type {(overview: any, minutes: number) => HTMLElement} */
function chart({ timeline, now }, minutes) {
  const width = (minutes * 60) / BARS;
  const start = (Math.floor(now / width) + 1 - BARS) * width;
  const bars = Array.from({ length: BARS }, () => [0, 0]);
  for (const [time, requests, blocks] of timeline) {
    const bar = bars[Math.floor((time - start) / width)] ?? [0, 0];
    bar[0] += requests;
    bar[1] += blocks;
  }
  const most = Math.max(...bars.map(([requests]) => requests));
  const clock = (/** @type {number} */ at) => new Date((start + at * width) * 1000).toLocaleTimeString([], { timeStyle: "short" });
  const drawn = bars.map(([requests, blocks], at) => {
    const bar = h("div", { title: `${clock(at)}: ${count(requests)} requests, ${count(blocks)} blocked` }, h("div"));
    bar.style.height = `${(100 * requests) / (most || 1)}%`;
    bar.firstChild.style.height = `${(100 * blocks) / (requests || 1)}%`;
    return bar;
  });
  const peak = most ? `At most ${count(most)} in ${duration(width)}` : "No requests in this time";
  return h("div", {},
    h(".rank", {}, h("span", {}, h("span.allow", {}, "■ "), "Let through ", h("span.block", {}, "■ "), "Blocked"), h("span", {}, peak)),
    h(".chart", { role: "img", ariaLabel: `Requests over time. ${peak}.` }, drawn),
    h(".rank.faint", {}, h("span", {}, clock(0)), h("span", {}, "now")));
}

/** @returns {View} */
function overview() {
  const span = h("select", { ariaLabel: "Time shown" }, h("option", { value: 60 }, "Last hour"), h("option", { value: 1440 }, "Last day"));
  span.onchange = () => dispatchEvent(new Event("changed"));
  const length = h("select", { ariaLabel: "Length of the pause" }, ["5 min", "15 min", "60 min"].map((text) => h("option", {}, text)));
  const client = field("Client (default: everyone)");
  const pause = () => api("pause", { duration: length.value.replace(" ", ""), client: client.value.trim() || null });
  const figure = (/** @type {string} */ label, /** @type {string} */ value) => h(".card", {}, h("span.faint", {}, label), h("b", {}, value));
  /** @type {(title: string, rows: [string, number][], link: (name: string) => string, empty: string) => HTMLElement} */
  const ranking = (title, rows, link, empty) => card(title,
    rows.map(([name, blocks]) => h(".rank", {}, h("a", { href: link(name) }, name), h("span", {}, count(blocks)))),
    !rows.length && faint(empty));
  const search = (/** @type {string} */ text) => `#${new URLSearchParams({ log: text })}`;
  return {
    title: "Overview",
    controls: [span, form(pause, length, client, h("button", {}, "Pause blocking"))],
    load: (data) => ({ ...data, now: data.now - (data.now % 60), pauses: null, minutes: Number(span.value) }),
    draw: (data) => {
      const empty = data.keeps_history ? "Nothing has been blocked yet." : "History is turned off.";
      return [
        h(".figures", {},
          figure("Requests", count(data.requests)),
          figure("Blocked", count(data.blocks)),
          figure("Share blocked", data.requests ? `${((100 * data.blocks) / data.requests).toFixed(1)}%` : "–"),
          figure("Rules", count(data.rules))),
        card("Requests over time", chart(data, data.minutes),
          !data.requests && h("p", {}, "No client has used the proxy yet. ", h("a", { href: "#setup" }, "Set one up"), ".")),
        h(".columns", {},
          ranking("Most blocked hosts", data.top.hosts, whyLink, empty),
          ranking("Lists that blocked", data.top.lists, search, "Nothing has been blocked yet."),
          ranking("Most blocked clients", data.top.clients, search, empty)),
      ];
    },
  };
}

/** @type {(address: URLSearchParams) => View} */
function log(address) {
  const oninput = () => dispatchEvent(new Event("changed"));
  const query = field("Search by URL, client, list or rule", { type: "search", className: "grow", value: address.get("log"), oninput });
  const onlyBlocks = h("input", { type: "checkbox", oninput });
  const isLive = h("input", { type: "checkbox", checked: true, oninput });
  const row = (/** @type {any} */ entry, /** @type {any[]} */ groups) => [
    new Date(entry.time).toLocaleTimeString([], { hour12: false }),
    h(`span.${entry.verdict}`, {}, entry.verdict),
    [entry.client, h(".faint", {}, [entry.user, entry.group].filter(Boolean).join(", "))],
    [
      h("a", { href: whyLink(entry.url, { client: entry.client, user: entry.user ?? "" }) }, entry.url.replace(/^(.{200}).+/, "$1…")),
      h(".faint", {}, entry.list ? `${entry.list}: ${entry.rule}` : entry.error),
    ],
    entry.list !== "guard" && reversals(entry.url, entry.verdict === "block" || entry.verdict === "would-block", groupNamed(groups, entry.group)),
  ];
  return {
    title: "Log",
    controls: [query, h("label", {}, onlyBlocks, " Blocked only"), h("label", {}, isLive, " Live")],
    get isStill() {
      // Rows must not move from under a pointer or the keyboard.
      return !isLive.checked || Boolean(document.querySelector("td button:hover, td a:hover, td :focus-visible"));
    },
    load: async ({ keeps_history, groups }) => {
      const search = new URLSearchParams({ q: query.value, blocked: onlyBlocks.checked });
      return { entries: keeps_history && (await api(`log?${search}`)), groups };
    },
    draw: ({ entries, groups }) => card("",
      !entries ? faint("History is turned off: `history` in [admin] is 0.")
        : entries.length ? table(["=Time", "=Verdict", "=Client", "Request", "="], entries.map((/** @type {any} */ entry) => row(entry, groups)))
          : faint(query.value || onlyBlocks.checked ? "No recent request matches." : "No requests yet.")),
  };
}

/** @type {(address: URLSearchParams) => View} */
function why(address) {
  const asked = { url: address.get("why") ?? "", client: address.get("client") ?? "", user: address.get("user") ?? "" };
  const url = field("URL or host", { className: "grow", value: asked.url, required: true, autofocus: !asked.url });
  const [client, user] = [field("Client address", { value: asked.client, size: 13 }), field("User", { value: asked.user, size: 8 })];
  const ask = form(async () => (location.hash = whyLink(url.value, { client: client.value, user: user.value })), url, client, user, h("button.main", {}, "Explain"));
  ask.classList.add("grow");
  const match = (/** @type {any} */ found) => [
    [h("code", {}, found.rule), found.places.map((/** @type {any} */ place) => h(".faint", {}, `${place.file}, line ${place.line}: `, h("code", {}, place.text)))],
    `${found.list} (${found.action})`,
    found.applies_to_https ? "yes" : "with inspection",
    h(found.won ? "b" : "span", {}, found.outcome),
  ];
  return {
    title: "Why?",
    controls: ask,
    isStill: true,
    load: async ({ groups }) => ({ answer: asked.url && (await api(`why?${new URLSearchParams(asked)}`)), groups }),
    draw: ({ answer, groups }) => !answer ? card("", faint("Paste a URL to see whether it is blocked, and by which rule.")) : [
      card("",
        h("h2", {}, h(`span.${answer.verdict}`, {}, answer.verdict === "block" ? "Blocked " : "Allowed "), h("code", {}, answer.canonical)),
        answer.list && h("p", {}, answer.verdict === "block" ? "By " : "Blocking is paused or not enforced. Otherwise, blocked by ", h("b", {}, answer.list), ": ", h("code", {}, answer.rule)),
        answer.group && h("p", {}, "Group: ", h("b", {}, answer.group)),
        answer.second_reading && h("p", {}, "The path may also be read as ", h("code", {}, answer.second_reading)),
        answer.judged_by_host && faint("This is HTTPS and is not inspected, so only its host is judged."),
        faint(`Filter: ${answer.filter.negatives} no, ${answer.filter.maybes} maybe, of which ${answer.filter.false_positives} false.`),
        answer.list !== "guard" && reversals(answer.judged_by_host ? answer.host : answer.canonical, Boolean(answer.list), groupNamed(groups, answer.group))),
      card("Matching rules", answer.matches.length ? table(["Rule", "List", "+On HTTPS", "Outcome"], answer.matches.map(match)) : faint("No rule matches.")),
    ],
  };
}

/** @returns {View} */
function rules() {
  const action = h("select", { ariaLabel: "Action" }, h("option", { value: "allow" }, "Allow"), h("option", { value: "block" }, "Block"));
  const rule = field("example.com, =exact.example.com or example.com/path", { className: "grow", required: true });
  const submit = () => {
    const own = { action: action.value, rule: rule.value };
    return askIfDoubtful("Add anyway", async (confirm) => {
      await changeRule("POST", { ...own, confirm });
      rule.value = "";
    });
  };
  const add = form(submit, action, rule, h("button.main", {}, "Add"));
  add.classList.add("grow");
  /** @type {(own: import("./parts.js").OwnRule) => HTMLElement} */
  const row = (own) => h(".rank", {},
    h("div", {}, h("code", {}, own.rule), h("span.faint", {}, limits(own)), own.caveat && h(".caveat", {}, `But ${own.caveat}.`)),
    h("span", {}, button("Remove", () => changeRule("DELETE", own))));
  /** @type {(title: string, action: string, all: import("./parts.js").OwnRule[]) => HTMLElement} */
  const column = (title, action, all) => {
    const rows = all.filter((own) => own.action === action).map(row);
    return card(title, rows.length ? rows : faint("None yet."));
  };
  return {
    title: "My rules",
    controls: add,
    load: ownRules,
    draw: (all) => h(".columns", {}, column("Allow rules", "allow", all), column("Block rules", "block", all)),
  };
}

/** @returns {View} */
function lists() {
  const skipped = (/** @type {any} */ kind) =>
    h("p", {}, `${count(kind.count)} × ${kind.reason}. First on ${kind.file} line ${kind.line}: `, h("code", {}, kind.example));
  const refresh = (/** @type {string} */ list) => askIfDoubtful("Use it anyway", async (confirm) => {
    await api("refresh", { list, confirm });
    toast(`${list} is up to date.`);
  });
  const row = (/** @type {any} */ list) => [
    [
      h("b", {}, list.name), ` ${list.action}, ${list.format}`, h(".faint", {}, list.source),
      list.is_waiting && h(".error", {}, "It belongs to a config that is not in force yet."),
      list.held_back && h(".error", {}, list.held_back),
      list.last_error && !list.held_back?.includes(list.last_error) && h(".error", {}, list.last_error),
      list.column && h(".faint", {}, `Rules from "${list.column}"`),
      list.hours && h(".faint", {}, `In force ${list.hours}`),
      list.methods.length > 0 && h(".faint", {}, `Only for ${list.methods.join(", ")}`),
      list.skipped_lines > 0 && h("details", {}, h("summary", {}, `${count(list.skipped_lines)} lines skipped`), list.skipped.map(skipped)),
    ],
    [list.state.replace("-", " "), !list.enforce && h(".error", {}, "not enforced")],
    count(list.rules), count(list.hits), list.age,
    list.is_subscription && button("Refresh", () => refresh(list.list)),
  ];
  const age = (/** @type {number?} */ seconds) => (seconds === null ? "–" : seconds < 60 ? "under 1 min" : duration(seconds - (seconds % 60)));
  const percent = (/** @type {number} */ rate) => `${Number((100 * rate).toPrecision(2))}%`;
  return {
    title: "Lists",
    controls: button("Reload config and lists", () => api("reload", {}).then(() => toast("Reloaded."))),
    load: async ({ filter, path_rules, inspects }) => {
      const all = (await api("lists")).map((/** @type {any} */ list) => ({ ...list, age: age(list.age_seconds), age_seconds: null }));
      return { all, filter, hidden: inspects ? 0 : path_rules };
    },
    draw: ({ all, filter, hidden }) => [
      card("", all.length ? table(["List", "+State", "+Rules", "+Hits", "+Age", "="], all.map(row)) : faint("No lists are configured."),
        hidden > 0 && faint(`Rules with a path hold on HTTPS only with inspection, which is off. These lists have ${count(hidden)}.`)),
      card("Filter",
        h("p", {}, `The ${filter.kind} Bloom filter takes ${size(filter.bytes)} of memory. It has cleared ${count(filter.negatives)} probes and sent ${count(filter.maybes)} to the index.`),
        h("p", {}, `False positives: ${filter.measured_rate === null ? "none" : percent(filter.measured_rate)} measured, ${percent(filter.configured_rate)} configured. One costs a disk read, never a wrong verdict.`)),
    ],
  };
}

/** @returns {View} */
function setup() {
  return {
    title: "Set-up",
    // The auto-config file needs no token, so neither does this view.
    load: async () => (await (await fetch("proxy.pac")).text()).match(/PROXY ([^"]+)/)?.[1],
    draw: (proxy) => [
      h(".columns", {},
        card("Proxy address", h("pre", {}, proxy), faint("Use it as both the HTTP and the HTTPS proxy.")),
        card("Or the auto-config URL", h("pre", {}, `http://${proxy}/proxy.pac`), faint("For the “automatic proxy configuration” field."))),
      card("Where to put it", table(["=Client", "Setting"], [
        ["Firefox", "Settings, Network Settings, Manual proxy configuration"],
        ["Chrome, Edge", ["They follow the system, or start with ", h("code", {}, `--proxy-server=${proxy}`)]],
        ["GNOME", "Settings, Network, Proxy"],
        ["macOS", "System Settings, Network, your connection, Details, Proxies"],
        ["Windows", "Settings, Network & internet, Proxy"],
        ["Shells", h("code", {}, `export http_proxy=http://${proxy} https_proxy=http://${proxy}`)],
      ])),
    ],
  };
}

/** @type {Record<string, (address: URLSearchParams) => View>} */
export const VIEWS = { overview, log, why, rules, lists, setup };
