// Look inside. It waits until the pen has rested, so that it never delays an answer.

import { $, api, html, showError } from "./common.js";

const REST = 350; // milliseconds
let timer, wanted = null, busy = false;

export function lookInside(query, picture) {
  clearTimeout(timer);
  wanted = picture && { query, picture };
  $("inside").setAttribute("aria-busy", Boolean(wanted));
  $("inside-note").textContent = wanted ? "Working it out…" : "Draw something to see how the model reads it.";
  if (wanted) timer = setTimeout(request, REST);
  else [$("inside-views").hidden, $("inside-note").hidden] = [true, false];
}

async function request() {
  if (busy || !wanted) return;
  const asked = wanted;
  busy = true;
  const view = await api("inside", asked.query, asked.picture).catch(showError);
  busy = false;
  if (asked !== wanted) return request();
  if (view) show(view);
  else lookInside();
}

function show({ label, seen, support, filters, activations, gradients }) {
  const figure = (caption, src) => html("figure", {}, html("img", { src, alt: caption }), html("figcaption", {}, caption));
  const row = ({ name, manual, automatic, error }) =>
    html("tr", {}, ...[name, manual?.toExponential(3), automatic?.toExponential(3), error?.toExponential(0)].map((cell) => html("td", {}, cell ?? "-")));
  [$("seen").src, $("support").src, $("label").textContent] = [seen, support, label];
  $("maps").replaceChildren(
    ...(filters ? [figure(`Filters of ${filters.name}`, filters.picture)] : []),
    ...activations.map(({ name, shape, picture }) => figure(`Activations of ${name}, ${shape.join(" × ")}`, picture)),
  );
  $("gradients").replaceChildren(...gradients.map(row));
  $("inside").setAttribute("aria-busy", false);
  [$("inside-views").hidden, $("inside-note").hidden] = [false, true];
}
