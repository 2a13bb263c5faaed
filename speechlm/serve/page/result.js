// The lower half of the page. What was said only ever becomes `textContent`.
export const $ = (id) => document.getElementById(id);

let urls = [];

// A pane is { title, language }, or null if the task has none.
export function begin(first, second) {
  urls.forEach(URL.revokeObjectURL);
  urls = [];
  for (const [id, pane] of Object.entries({ first, second })) {
    $(`${id}-pane`).hidden = !pane;
    $(`${id}-title`).textContent = pane?.title ?? "";
    $(id).lang = pane?.language ?? "";
  }
  for (const id of ["first", "committed", "tentative", "warnings", "downloads"]) $(id).replaceChildren();
  $("player").pause();
  $("player").hidden = true;
  $("result").hidden = false;
  $("result").scrollIntoView({ block: "nearest" });
}

export function offer(label, name, content, type = "text/plain") {
  const href = URL.createObjectURL(new Blob([content], { type }));
  urls.push(href);
  $("downloads").append(Object.assign(document.createElement("a"), { href, download: name, textContent: label }));
  return href;
}

export function show(result, stem) {
  $("first").textContent = result.transcript;
  $("committed").textContent = result.text;
  for (const { message } of result.warnings) {
    $("warnings").append(Object.assign(document.createElement("li"), { textContent: sentence(message) }));
  }
  if (result.audio) {
    const bytes = Uint8Array.from(atob(result.audio), (letter) => letter.charCodeAt(0));
    Object.assign($("player"), { src: offer("Audio", `${stem}.mp3`, bytes, "audio/mpeg"), hidden: false });
    $("player").play().catch(() => {}); // a browser may wait for a press of its own button
  }
  if (result.text.trim()) offer("Text", `${stem}.txt`, `${result.text}\n`);
  if (result.srt) {
    offer("SRT", `${stem}.srt`, result.srt, "application/x-subrip");
    offer("VTT", `${stem}.vtt`, result.vtt, "text/vtt");
  }
}

export function caption({ committed, tentative, transcript }) {
  if (transcript && $("first-title").textContent) {
    $("first").textContent = transcript;
    $("first-pane").hidden = false;
  }
  $("committed").append(committed);
  $("tentative").textContent = tentative;
  $("second").scrollTop = $("second").scrollHeight;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/(?<![.?])$/, ".");
