// The list of videos, and uploads.

import { image, json, request, upload } from "./api.js";
import { byId, complain, counted, duration, element, iconButton } from "./dom.js";

const posters = new IntersectionObserver((entries) => {
  for (const { target: canvas } of entries.filter((entry) => entry.isIntersecting)) {
    posters.unobserve(canvas);
    image(`/${canvas.dataset.video}/poster`).then((poster) => {
      Object.assign(canvas, { width: poster.width, height: poster.height }).getContext("2d").drawImage(poster, 0, 0);
    }, complain);
  }
});

export async function showLibrary() {
  const videos = await json("GET", "");
  posters.disconnect();
  byId("videos").replaceChildren(...videos.map(card));
}

function card(video) {
  const poster = element("canvas");
  poster.dataset.video = video.id;
  posters.observe(poster);
  const effort = video.rounds ? `${counted(video.rounds, "round")} in ${duration(video.seconds)}` : "no rounds yet";
  const link = element(
    "a",
    { href: `#video=${video.id}`, title: video.name },
    poster,
    element("strong", {}, video.name),
    element("span", {}, `${counted(video.frames, "frame")} ${video.cut_off ? "(cut off) " : ""}· ${effort}`),
  );
  const remove = () => {
    if (!confirm(`Delete ${video.name} and its masks from the server? This cannot be undone.`)) return;
    request("DELETE", `/${video.id}`).then(showLibrary).catch(complain);
  };
  return element("li", {}, link, iconButton("bin", "Delete", remove));
}

async function uploadAll(files) {
  const [text, bar] = [byId("drop-text"), byId("uploaded")];
  if (!bar.hidden) return complain(new Error("Wait for the upload under way."));
  const invitation = text.textContent;
  let video;
  bar.hidden = false;
  for (const file of files) {
    text.textContent = `Uploading ${file.name}`;
    video = await upload(file, (share) => (bar.value = share)).catch(complain);
  }
  [text.textContent, bar.hidden, byId("file").value] = [invitation, true, ""];
  if (files.length === 1 && video && !byId("library").hidden) location.hash = `video=${video.id}`;
  else await showLibrary().catch(complain);
}

export function acceptUploads() {
  byId("file").onchange = (event) => uploadAll([...event.target.files]);
  for (const type of ["dragover", "dragleave", "drop"]) {
    // Also in the editor, where the browser would leave the page to show the file.
    addEventListener(type, (event) => {
      event.preventDefault();
      byId("drop").classList.toggle("over", type === "dragover");
      if (type === "drop" && !byId("library").hidden) uploadAll([...event.dataTransfer.files]);
    });
  }
}
