// The answer: the top three, and a bar for every class of the chosen digit.

import { $, html, percent } from "./common.js";

export function showAnswer(answer, classes, digit, onChoose) {
  const top = answer?.top ?? [], boxes = answer?.boxes ?? [], shares = answer?.probabilities[digit];
  $("answer").textContent = top[0]?.[0] ?? (answer ? "No ink found" : "Nothing drawn yet");
  $("answer").classList.toggle("words", !top.length);
  $("doubtful").hidden = !answer?.doubtful;
  $("top").replaceChildren(...top.map(([label, share]) => html("li", {}, html("b", {}, label), ` ${percent(share)}`)));

  const button = ({ label, probability }, index) => {
    const node = html("button", { "aria-pressed": index === digit, title: percent(probability) }, label);
    node.onclick = () => {
      onChoose(index);
      $("digits").children[index].focus();
    };
    return node;
  };
  $("digits").replaceChildren(...(boxes.length > 1 ? boxes.map(button) : []));
  const bar = (name, index) => [
    html("span", { title: name }, name),
    html("progress", { value: shares?.[index] ?? 0, "aria-label": name }),
    html("span", {}, shares ? percent(shares[index]) : ""),
  ];
  $("bars").replaceChildren(...classes.flatMap(bar));
}
