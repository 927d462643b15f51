// The list of videos, which follows what others add and delete.

import { image, json, request } from "./api.js";
import { byId, counted, duration, element, iconButton, keepChildren, setLabel, setText } from "./dom.js";
import { complain } from "./notices.js";
import { forget } from "./remembered.js";

const LOOK_EVERY_MS = 2000;

const posters = new IntersectionObserver((entries) => {
  for (const { target: canvas } of entries.filter((entry) => entry.isIntersecting)) {
    posters.unobserve(canvas);
    image(`/videos/${canvas.dataset.video}/poster`).then((poster) => {
      Object.assign(canvas, { width: poster.width, height: poster.height }).getContext("2d").drawImage(poster, 0, 0);
    }, complain);
  }
});

export function showLibrary(signal) {
  const timer = setInterval(() => document.hidden || listVideos(), LOOK_EVERY_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  listVideos();
}

export async function listVideos() {
  const videos = await json("GET", "/videos").catch(complain);
  if (!videos) return;
  const byKey = new Map(videos.map((video) => [video.id, video]));
  for (const item of keepChildren(byId("videos"), [...byKey.keys()], (id) => card(byKey.get(id)))) {
    const { frames, cut_off, rounds, seconds } = byKey.get(item.key);
    const effort = rounds ? `${counted(rounds, "round")} in ${duration(seconds)}` : "no rounds yet";
    setText(item.querySelector("span"), `${counted(frames, "frame")} ${cut_off ? "(cut off) " : ""}· ${effort}`);
  }
}

function card({ id, name }) {
  const poster = element("canvas");
  poster.dataset.video = id;
  posters.observe(poster);
  const link = element(
    "a",
    { href: `#video=${id}`, title: name },
    poster,
    element("strong", {}, name),
    element("span"),
  );
  const bin = iconButton("bin", () => {
    if (!confirm(`Delete ${name} and its masks from the server, for everyone? This cannot be undone.`)) return;
    request("DELETE", `/videos/${id}`)
      .then(() => forget(`objects-${id}`))
      .then(listVideos, complain);
  });
  setLabel(bin, "Delete");
  return element("li", {}, link, bin);
}
