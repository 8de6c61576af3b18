// Draws each job's map, and a rank's detail. The rest of the page needs no script. Text from a job
// goes in only as text nodes and attribute values.
"use strict";

const HOSTS_AT_ONCE = 12;
const FEW_RANKS = 32;
const MAX_MARKS = 40;
const MARK_RADIUS = 8;
const MARGIN = MARK_RADIUS + 2;
// These agree with roster.c.
const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const [DETAIL_IS_CUT, FIRST_LINE] = [1, 2];
const [PERCENT, RANK, KB_PER_SECOND] = [1, 2, 3];
const STANDS_OUT = ["culprit", "candidate", "absent", "stopped", "very-late"];

const DIGITS = new Uint8Array(128);
[...LETTERS].forEach((letter, value) => (DIGITS[letter.charCodeAt(0)] = value));

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function actAsButton(element, action) {
  element.setAttribute("role", "button");
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  };
}

const grouped = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");

function bandwidth(kilobytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(kilobytes, 1)) / 3));
  return `${(kilobytes / 1000 ** power).toFixed(power ? 2 : 0)} ${"kMGT"[power]}B/s`;
}

// ---- The data ----

class Numbers {
  constructor(text, at) {
    this.text = text;
    this.at = at;
  }

  next() {
    let value = 0;
    for (let scale = 1, digit = 32; digit >= 32; scale *= 32) {
      digit = DIGITS[this.text.charCodeAt(this.at++)];
      value += (digit & 31) * scale;
    }
    return value % 2 ? -(value + 1) / 2 : value / 2;
  }
}

// Reads one rank's detail, into `found` if that is given. True if some of it was left out.
function readDetail(numbers, lines, found) {
  for (;;) {
    const code = numbers.next();
    if (!(code >= FIRST_LINE)) return code === DETAIL_IS_CUT;
    const line = lines[code - FIRST_LINE];
    const value = line[2] ? numbers.next() : 0;
    found?.push({ heading: line[0], text: line[1], unit: line[2], value });
  }
}

// A detail stays packed until its rank is chosen.
function readHosts(data) {
  const absent = data.states.findIndex((state) => state.name === "absent");
  const hosts = [];
  for (let i = 0; i < data.hosts.length; i += 2) {
    const host = { index: i / 2, name: data.hosts[i], packed: data.hosts[i + 1], ranks: [] };
    const numbers = new Numbers(host.packed, 0);
    host.state = host.packed ? Infinity : absent;
    for (let number = 0, pid = 0; numbers.at < host.packed.length; ) {
      number += numbers.next();
      pid += numbers.next();
      const gpu = numbers.next(), state = numbers.next(), lateness = numbers.next();
      host.ranks.push({ host, number, pid, gpu, state, lateness, detailAt: numbers.at });
      host.state = Math.min(host.state, state);
      readDetail(numbers, data.lines);
    }
    hosts.push(host);
  }
  return hosts;
}

const rankName = (rank) => (rank.number < 0 ? `pid ${rank.pid}` : `rank ${rank.number}`);
const hostName = (host) => host.name || "host not known";

function whereabouts(rank) {
  const parts = [hostName(rank.host)];
  if (rank.gpu >= 0) parts.push(`GPU ${rank.gpu}`);
  if (rank.pid) parts.push(`pid ${rank.pid}`);
  return parts.join(", ");
}

// ---- Every host at a glance ----

class Overview {
  constructor(canvas, map) {
    Object.assign(this, { canvas, map });
    canvas.onclick = (event) => {
      const host = this.hostAt(event);
      if (!host) return;
      map.listAround(host);
      map.choose(map.worstRank(host), host);
    };
    canvas.onmousemove = (event) => {
      const host = this.hostAt(event);
      canvas.title = host ? `${hostName(host)}: ${map.states[host.state].label}` : "";
    };
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  centre(host) {
    const along = (place) => MARGIN + (place + 0.5) * this.pitch;
    return [along(host.index % this.columns), along(Math.floor(host.index / this.columns))];
  }

  // A square can be smaller than a pointer can hit, so all of a mark stands for its host.
  hostAt({ offsetX, offsetY }) {
    const away = (host) => Math.hypot(this.centre(host)[0] - offsetX, this.centre(host)[1] - offsetY);
    const [marked] = this.marked.filter((host) => away(host) <= MARK_RADIUS).sort((a, b) => away(a) - away(b));
    const [column, row] = [offsetX, offsetY].map((at) => Math.floor((at - MARGIN) / this.pitch));
    return marked ?? (column >= 0 && column < this.columns ? this.map.hosts[row * this.columns + column] : null);
  }

  styleOf(className, property) {
    const probe = this.canvas.parentNode.appendChild(make("i", className));
    const value = getComputedStyle(probe).getPropertyValue(property);
    probe.remove();
    return value;
  }

  draw() {
    const { canvas, map } = this;
    const width = canvas.clientWidth, scale = devicePixelRatio;
    this.pitch = Math.max(2, Math.min(20, Math.floor(Math.sqrt((width * 300) / map.hosts.length))));
    this.columns = Math.max(1, Math.floor((width - 2 * MARGIN) / this.pitch));
    canvas.width = width * scale;
    canvas.height = (Math.ceil(map.hosts.length / this.columns) * this.pitch + 2 * MARGIN) * scale;

    const pen = canvas.getContext("2d");
    const side = this.pitch - (this.pitch > 9 ? 2 : this.pitch > 2 ? 1 : 0);
    const square = (host) => [...this.centre(host).map((at) => at - this.pitch / 2), side, side];
    const colours = map.states.map((state) => this.styleOf(state.name, "--dot"));
    const ink = this.styleOf("", "--ink");
    pen.scale(scale, scale);
    // Neighbours with one state are one rectangle, and the gaps are cut out afterwards.
    const { hosts } = map, { pitch, columns } = this;
    for (let first = 0, end = 1; first < hosts.length; first = end++) {
      while (end % columns && hosts[end]?.state === hosts[first].state) end++;
      const [x, y] = square(hosts[first]);
      pen.fillStyle = colours[hosts[first].state];
      pen.fillRect(x, y, (end - first) * pitch, side);
    }
    for (let column = 0; column < columns; column++)
      pen.clearRect(MARGIN + column * pitch + side, 0, pitch - side, canvas.height);
    this.marked = map.byState.slice(0, MAX_MARKS).filter((host) => map.standsOut(host));
    if (map.chosenHost)
      Object.assign(pen, { lineWidth: 1.5, strokeStyle: ink }).strokeRect(...square(map.chosenHost));
    Object.assign(pen, { font: "bold 11px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    for (const host of [...this.marked].reverse()) {
      const style = (property) => this.styleOf(map.states[host.state].name, property);
      const [x, y] = this.centre(host).map((at) => at - (this.pitch - side) / 2);
      pen.beginPath();
      pen.arc(x, y, MARK_RADIUS, 0, 2 * Math.PI);
      Object.assign(pen, { lineWidth: 3, strokeStyle: ink }).stroke();
      Object.assign(pen, { fillStyle: style("--fill") }).fill();
      Object.assign(pen, { fillStyle: style("--on") }).fillText(JSON.parse(style("--sign")), x, y + 1);
    }
  }
}

// ---- The map ----

class JobMap {
  constructor(section) {
    const data = JSON.parse(section.querySelector("script").textContent);
    const part = (selector) => section.querySelector(selector);
    section.querySelector(".needs-script").replaceWith(document.getElementById("map").content.cloneNode(true));
    Object.assign(this, { section, part, states: data.states, lines: data.lines, hosts: readHosts(data) });
    this.byState = [...this.hosts].sort((a, b) => a.state - b.state);

    const ranks = this.hosts.reduce((sum, host) => sum + host.ranks.length, 0);
    const isLarge = this.hosts.length > HOSTS_AT_ONCE;
    part(".explorer").classList.toggle("few", ranks <= FEW_RANKS && !isLarge);
    part(".hosts").classList.toggle("long-numbers", ranks > 10000);
    part(".hosts").onkeydown = (event) => this.move(event);
    part(".tools").hidden = ranks <= FEW_RANKS && !isLarge;
    part(".overview").hidden = !isLarge;
    part(".earlier").onclick = () => this.list(this.listed, this.order, this.first - HOSTS_AT_ONCE);
    part(".later").onclick = () => this.list(this.listed, this.order, this.first + HOSTS_AT_ONCE);
    part("input").oninput = () => this.search(part("input").value.trim());
    if (isLarge) this.overview = new Overview(part("canvas"), this);
    for (const item of section.querySelectorAll(".legend li"))
      actAsButton(item, () => this.filter(item));
    for (const mention of section.closest("article").querySelectorAll("[data-rank]"))
      this.link(mention, Number(mention.dataset.rank));
    this.reset();
  }

  standsOut(host) {
    return STANDS_OUT.includes(this.states[host.state].name);
  }

  worstRank(host) {
    return host.ranks.find((rank) => rank.state === host.state);
  }

  findRank(number) {
    for (const host of this.hosts)
      for (const rank of host.ranks) if (rank.number === number) return rank;
    return null;
  }

  link(element, number) {
    const rank = this.findRank(number);
    if (!rank) return element;
    actAsButton(element, () => {
      this.choose(rank);
      this.part('.cell[aria-pressed="true"]').focus({ preventScroll: true });
      this.part(".detail").scrollIntoView({ block: "nearest" });
    });
    return element;
  }

  reset() {
    if (this.overview) this.list(this.byState, "the most telling first");
    else this.list(this.hosts, "by name");
    // A rank of which there is no data would make a poor first detail.
    const host = this.shown.filter((each) => this.states[each.state].name !== "absent")
      .sort((a, b) => a.state - b.state)[0] ?? this.shown[0];
    this.choose(this.worstRank(host), host);
  }

  filter(item) {
    if (item.getAttribute("aria-pressed") === "true") return this.reset();
    const state = Number(item.dataset.state);
    const has = (rank) => rank.state === state;
    const hosts = this.hosts.filter((host) => host.state === state || host.ranks.some(has));
    this.list(hosts, `with a rank marked “${this.states[state].label}”`);
    item.setAttribute("aria-pressed", true);
    if (hosts.length) this.choose(hosts[0].ranks.find(has), hosts[0]);
  }

  search(text) {
    if (!text) return this.reset();
    const number = /^(?:rank *)?(\d+)$/i.exec(text.replaceAll(",", ""));
    const rank = number && this.findRank(Number(number[1]));
    const hosts = rank ? [rank.host] : this.hosts.filter((host) => host.name.includes(text));
    this.list(hosts, rank ? `with ${rankName(rank)}` : "with that in the name");
    if (hosts.length) this.choose(rank || this.worstRank(hosts[0]), hosts[0]);
  }

  // Only a few hosts are elements at a time, which is what keeps a large job quick.
  list(hosts, order, first = 0) {
    const shown = hosts.slice(first, first + HOSTS_AT_ONCE);
    Object.assign(this, { listed: hosts, order, first, shown, cells: new Map() });
    this.part(".hosts").replaceChildren(...shown.map((host) => this.tile(host)));
    this.part(".shown").textContent = hosts.length
      ? `Hosts ${grouped(first + 1)}–${grouped(first + shown.length)} of ${grouped(hosts.length)}, ${order}`
      : "No rank or host matches.";
    this.part(".earlier").disabled = !first;
    this.part(".later").disabled = first + HOSTS_AT_ONCE >= hosts.length;
    for (const item of this.section.querySelectorAll(".legend li")) item.setAttribute("aria-pressed", false);
    this.markChosen();
  }

  listAround(host) {
    this.list(this.hosts, "by name", host.index - (host.index % HOSTS_AT_ONCE));
  }

  tile(host) {
    const heading = make("h3", "", hostName(host));
    const cells = host.ranks.map((rank) => {
      const state = this.states[rank.state];
      const figure = rank.lateness < 0 ? "" : `${rank.lateness}%`;
      const cell = make("button", `cell ${state.name}`, make("b", "", rank.number < 0 ? "–" : rank.number), make("i", "", figure));
      cell.title = `${rankName(rank)} (${whereabouts(rank)}): ${state.label}`;
      cell.setAttribute("aria-label", cell.title);
      cell.onclick = () => this.choose(rank);
      this.cells.set(rank, cell);
      return cell;
    });
    heading.title = hostName(host);
    if (!cells.length) cells.push(make("small", "", make("i", "sign absent"), "sent nothing"));
    return make("div", "host", heading, make("div", "", ...cells));
  }

  // The map is one stop of the Tab key.
  markChosen() {
    const stop = this.cells.get(this.chosen) ?? this.cells.values().next().value;
    for (const [rank, cell] of this.cells) {
      cell.setAttribute("aria-pressed", rank === this.chosen);
      cell.tabIndex = cell === stop ? 0 : -1;
    }
  }

  // Left and right go by rank, up and down by host.
  move(event) {
    const ranks = [...this.cells.keys()];
    const from = ranks.find((rank) => this.cells.get(rank) === event.target);
    if (!from) return;
    const hosts = this.shown.filter((host) => host.ranks.length);
    const beside = (step) => {
      const others = hosts[hosts.indexOf(from.host) + step]?.ranks;
      return others?.[from.host.ranks.indexOf(from)] ?? others?.at(-1);
    };
    const to = {
      ArrowLeft: ranks[ranks.indexOf(from) - 1],
      ArrowRight: ranks[ranks.indexOf(from) + 1],
      ArrowUp: beside(-1),
      ArrowDown: beside(1),
      Home: ranks[0],
      End: ranks.at(-1),
    }[event.key];
    if (!to) return;
    event.preventDefault();
    this.choose(to);
    this.cells.get(to).focus();
  }

  // A host that sent nothing has no rank.
  choose(rank, host = rank.host) {
    Object.assign(this, { chosen: rank, chosenHost: host });
    if (!this.shown.includes(host)) this.listAround(host);
    this.markChosen();
    this.part(".detail").replaceChildren(
      ...(rank ? this.describe(rank) : [make("h3", "", hostName(host)), make("p", "", "It sent nothing.")]),
    );
    this.overview?.draw();
  }

  describe(rank) {
    const lines = [], state = this.states[rank.state];
    const isCut = readDetail(new Numbers(rank.host.packed, rank.detailAt), this.lines, lines);
    const frames = lines.filter((line) => line.heading === "Stack").map((line) => make("code", "", line.text));
    const terms = make("dl");
    if (rank.lateness >= 0) lines.unshift({ heading: "Lateness", text: "of the time", unit: PERCENT, value: rank.lateness });
    lines.forEach(({ heading, text, unit, value }, index) => {
      if (heading === "Stack") return;
      if (heading !== lines[index - 1]?.heading) terms.append(make("dt", "", heading));
      const peer = rank.number + value;
      terms.append(
        unit === RANK ? make("dd", "", `${text} `, this.link(make("span", "", `rank ${peer}`), peer))
        : unit === PERCENT ? make("dd", "", make("b", "", `${value} %`), text)
        : unit === KB_PER_SECOND ? make("dd", "", make("b", "", bandwidth(value)), text)
        : make("dd", "", text),
      );
      terms.lastChild.querySelector("[role]")?.setAttribute("data-rank", peer);
    });
    const parts = [
      make("h3", "", make("i", `sign ${state.name}`), rankName(rank), make("small", "", state.label)),
      make("p", "", whereabouts(rank)),
      terms,
    ];
    if (frames.length) parts.push(make("details", "", make("summary", "", "Its stack, innermost first"), ...frames));
    if (isCut) parts.push(make("p", "left-out", "More of its detail is left out, to keep the page small."));
    return parts;
  }
}

for (const section of document.querySelectorAll("section.map:not(.empty)")) new JobMap(section);
// The page is ready once the frame after this one begins. The benchmark reads this mark.
requestAnimationFrame(() => setTimeout(() => performance.mark("drawn")));
