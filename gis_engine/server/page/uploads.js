// From chosen or dropped files and folders to videos on the server.

import { upload } from "./api.js";
import { byId } from "./dom.js";
import { listVideos } from "./library.js";
import { complain, withProgress } from "./notices.js";
import { tar } from "./tar.js";

const PICTURE = /^[^.].*\.(jpe?g|png|bmp|webp|tiff?)$/i;
const STACK = /\.tiff?$/i;

/** As { name, content }. Only pictures are sent, and only those in the folder itself. */
function folderOf(name, files) {
  const pictures = files.filter((file) => PICTURE.test(file.name));
  if (pictures.length) return [{ name, content: tar(pictures.map((file) => [file.name, file])) }];
  complain(new Error(`${name} has no pictures of its own. Choose the folder that holds the frames.`));
  return [];
}

/** Several pictures are the frames of one video. Any other file, a TIFF too, is a video by itself. */
function videosOf(files) {
  const frames = files.filter((file) => PICTURE.test(file.name) && !STACK.test(file.name));
  const alone = frames.length > 1 ? files.filter((file) => !frames.includes(file)) : files;
  const joined = frames.length > 1 ? folderOf(`${frames[0].name} and ${frames.length - 1} more`, frames) : [];
  return [...joined, ...alone.map((file) => ({ name: file.name, content: file }))];
}

function chosenFolder(files) {
  const own = files.filter((file) => file.webkitRelativePath.split("/").length === 2);
  return files.length ? folderOf(files[0].webkitRelativePath.split("/")[0], own) : [];
}

async function droppedFolder(folder) {
  const [reader, files] = [folder.createReader(), []];
  const promised = (call) => new Promise(call);
  // It gives them in batches, and at the end an empty one.
  for (let batch; (batch = await promised(reader.readEntries.bind(reader))).length;) {
    files.push(...batch.filter((entry) => entry.isFile).map((entry) => promised(entry.file.bind(entry))));
  }
  return folderOf(folder.name, await Promise.all(files));
}

async function dropped({ items }) {
  const all = [...items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const folders = all.filter(({ entry }) => entry?.isDirectory).map(({ entry }) => droppedFolder(entry));
  const files = all.filter(({ entry, file }) => file && !entry?.isDirectory).map(({ file }) => file);
  return [...videosOf(files), ...(await Promise.all(folders)).flat()];
}

async function uploadAll(videos) {
  for (const { name, content } of videos) {
    let cancelled = false;
    const added = await withProgress(`Uploading ${name}`, (signal, onShare) => {
      signal.onabort = () => (cancelled = true);
      return upload(name.slice(0, 255), content, signal, onShare);
    });
    if (cancelled) return;
    if (!added || byId("library").hidden) continue;
    if (videos.length === 1) location.hash = `video=${added.id}`;
    else listVideos();
  }
}

export function acceptUploads() {
  for (const [id, read] of [
    ["file", videosOf],
    ["folder", chosenFolder],
  ]) {
    byId(id).onchange = ({ target }) => {
      uploadAll(read([...target.files]));
      target.value = "";
    };
  }
  for (const type of ["dragover", "dragleave", "drop"]) {
    // Also in the editor, where the browser would leave the page to show the file.
    addEventListener(type, (event) => {
      event.preventDefault();
      byId("drop").classList.toggle("over", type === "dragover");
      if (type === "drop" && !byId("library").hidden) dropped(event.dataTransfer).then(uploadAll, complain);
    });
  }
}
