// The form that chooses a format, and the download that follows.

import { json, outcome, query } from "./api.js";
import { byId, counted, element, setText } from "./dom.js";
import { complain, withProgress } from "./notices.js";
import { recall, remember } from "./remembered.js";

// The server says which formats there are. These come first, in this order.
const DESCRIPTIONS = {
  davis: ["PNG masks", "one a frame, as in DAVIS"],
  yolo: ["YOLO", "pictures and outlines to train on"],
  coco: ["COCO", "masks or polygons in JSON"],
  cvat: ["CVAT for images", "XML, with masks"],
  "cvat-video": ["CVAT for video", "XML, with tracks of polygons"],
  labelme: ["LabelMe", "pictures, each with its JSON"],
  mots: ["MOTS", "run-length masks in a text file"],
  csv: ["Table", "CSV of centres, areas and boxes"],
  tiff: ["TIFF stack", "label maps for napari or Fiji"],
  boxes: ["Boxes", "JSON"],
  polygons: ["Polygons", "JSON, with holes"],
  cutout: ["Cut-outs", "PNGs with soft, clear edges"],
  overlay: ["Overlay video", "MP4"],
};
const PICTURES_BY_DEFAULT = ["yolo", "labelme"];

const fields = () => [...byId("export-options").querySelectorAll("input")];
const chosenFormat = () => byId("formats").querySelector(":checked").value;

export async function askForExport(work, selection) {
  const formats = await json("GET", "/formats").catch(complain);
  if (!formats || work.signal.aborted) return;
  const names = [...new Set([...Object.keys(DESCRIPTIONS), ...Object.keys(formats)])].filter((name) => name in formats);
  const last = names.includes(recall("format")) ? recall("format") : names[0];
  byId("formats").replaceChildren(...names.map((name) => choice(name, name === last)));
  const shown = selection.ids.filter((id) => !selection.hidden.has(id));
  const scope = { range: work.hasRange, shown: shown.length > 0 && shown.length < selection.ids.length };
  const frames = () => (scope.range && byId("only-range").checked ? work.range : { start: 0, stop: work.state.frames });
  setText(byId("only-range").nextElementSibling, `Only frames ${work.range.start}–${work.range.stop - 1}`);

  const update = (event) => {
    const format = chosenFormat();
    const offered = { ...Object.fromEntries([...formats[format], "min_area"].map((name) => [name, true])), ...scope };
    if (format === "coco") offered.tolerance = byId("polygons").checked;
    for (const field of fields()) field.closest("label").hidden = !offered[field.name];
    if (!event || event.target.name === "format") byId("images").checked = PICTURES_BY_DEFAULT.includes(format);
    const left = work.lanes.outdatedIn(frames());
    setText(
      byId("partial"),
      left ? `A partial download: it leaves out ${counted(left, "frame")} that a round has yet to reach.` : "",
    );
  };
  const start = () => {
    const given = fields().filter((field) => !field.closest("label").hidden && field.value);
    const {
      range,
      shown: onlyShown,
      ...options
    } = Object.fromEntries(given.map((field) => [field.name, valueOf(field)]));
    const partial = Boolean(byId("partial").textContent);
    byId("exporting").close();
    remember("format", chosenFormat());
    download(work, { format: chosenFormat(), partial, ...frames(), ...options, ...(onlyShown && { objects: shown }) });
  };
  byId("exporting").onchange = update;
  byId("start-export").onclick = start;
  byId("exporting").onkeydown = (event) => {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    start();
  };
  for (const id of ["only-range", "only-shown"]) byId(id).checked = false;
  update();
  byId("exporting").showModal();
  byId("formats").querySelector(":checked").focus();
}

const valueOf = (field) => (field.type === "checkbox" ? field.checked : field.value);

function choice(value, checked) {
  const [title, note = ""] = DESCRIPTIONS[value] ?? [value];
  const input = element("input", { type: "radio", name: "format", value, checked });
  return element("label", {}, input, element("span", {}, title), element("small", {}, note));
}

async function download(work, options) {
  const label = `Exporting ${DESCRIPTIONS[options.format]?.[0] ?? options.format}`;
  const written = await withProgress(label, (...how) =>
    outcome(`${work.path}/export?${query(options)}`, undefined, ...how),
  );
  if (written) element("a", { href: written.url, download: written.name }).click();
}
