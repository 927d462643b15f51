// The form that brings in labels which were made elsewhere.

import { outcome, query } from "./api.js";
import { byId, counted } from "./dom.js";
import { complain, toast, withProgress } from "./notices.js";
import { tar } from "./tar.js";

const LABEL_FILE = /\.(json|xml|txt|ya?ml|names)$/i;
const LABEL_MAP = /\.(png|tiff?)$/i;

/** `onImported` gets the ids of the objects. */
export function askForImport(work, onImported) {
  byId("as-new").closest("label").hidden = !work.state.objects.length;
  byId("as-new").checked = work.state.objects.length > 0;
  for (const id of ["label-files", "label-folder"]) {
    byId(id).onchange = ({ target }) => {
      byId("importing").close();
      if (target.files.length) send(work, ...packed([...target.files]), byId("as-new").checked, onImported);
      target.value = "";
    };
  }
  byId("importing").showModal();
}

/** [name, content]. Beside label files, pictures are the frames themselves, and are not sent. */
function packed(files) {
  const folder = files[0].webkitRelativePath.split("/")[0];
  if (files.length === 1 && !folder) return [files[0].name, files[0]];
  const kind = files.some(({ name }) => LABEL_FILE.test(name)) ? LABEL_FILE : LABEL_MAP;
  const wanted = files.filter(({ name }) => kind.test(name));
  return [folder || "the chosen files", tar(wanted.map((file) => [file.webkitRelativePath || file.name, file]))];
}

async function send(work, name, content, asNew, onImported) {
  const path = `${work.path}/labels?${query({ name, as_new: asNew })}`;
  const done = await withProgress(`Importing ${name}`, (...how) => outcome(path, content, ...how));
  if (!done) return;
  work.adopt(done.video);
  onImported(done.objects);
  toast(`Imported ${counted(done.objects.length, "object")} on ${counted(done.frames, "frame")}.`);
  for (const note of done.notes) complain(new Error(note));
}
