// The list of objects, and the form that names a class.

import { byId, element, iconButton, keepChildren, setIcon, setLabel, setText } from "./dom.js";

const NEW = "new";

export function showObjects(selection, actions) {
  const keys = [...selection.ids, ...(selection.exists(selection.id) ? [] : [NEW])];
  for (const item of keepChildren(byId("objects"), keys, (key) => row(key, actions))) {
    const [id, [choose, hide, lock]] = [item.key === NEW ? selection.id : item.key, item.children];
    const [name, wasSelected] = [selection.nameOf(item.key === NEW ? null : id), item.className === "selected"];
    item.className = id === selection.id ? "selected" : "";
    item.style.setProperty("--colour", selection.colourOf(id));
    // A long class is cut short, but never the id after it.
    const cut = item.key === NEW ? name.length : name.lastIndexOf(" ");
    setText(choose.children[1], name.slice(0, cut));
    setText(choose.children[2], name.slice(cut));
    Object.assign(choose, { title: name, ariaPressed: id === selection.id });
    if (id === selection.id && !wasSelected) item.scrollIntoView({ block: "nearest" });
    if (item.key === NEW) continue;
    showSwitch(hide, selection.hidden.has(id), ["eye", "eye-shut"], `Hide ${name}`);
    showSwitch(lock, selection.locked.has(id), ["unlocked", "locked"], `Lock ${name}`);
  }
  setText(byId("object-count"), selection.ids.length ? String(selection.ids.length) : "");
  for (const button of byId("object-actions").children) button.disabled = !selection.exists(selection.id);
}

function row(key, { select, toggle, nameClass }) {
  const choose = element("button", {}, element("i"), element("span"), element("b"));
  if (key === NEW) choose.append(element("small", {}, "mark it to add it"));
  else Object.assign(choose, { onclick: () => select(key), ondblclick: nameClass });
  const switches = key === NEW ? [] : ["hidden", "locked"].map((kind) => iconButton("eye", () => toggle(kind, key)));
  for (const button of [choose, ...switches]) button.className = "quiet";
  return element("li", {}, choose, ...switches);
}

function showSwitch(button, on, icons, label) {
  button.ariaPressed = on;
  setIcon(button, icons[Number(on)]);
  setLabel(button, label);
}

/** Offers the classes that the video has already. */
export function askForClass(selection, onNamed) {
  const [dialog, input, { id, target }] = [byId("naming"), byId("class-name"), selection];
  const used = new Set(
    selection.ids.map((each) => selection.objectOf(each).class_name).filter((name) => name !== "object"),
  );
  const accept = (name) => {
    dialog.close();
    onNamed(target, name.trim() || "object");
  };
  const offers = [...used].sort();
  byId("classes").replaceChildren(...offers.map((value) => element("option", { value })));
  byId("used-classes").replaceChildren(
    ...offers.map((name) => element("button", { onclick: () => accept(name) }, name)),
  );
  setText(byId("naming-title"), `What is ${id ? `object ${id}` : "the new object"}?`);
  input.value = selection.objectOf(id)?.class_name.replace(/^object$/, "") ?? "";
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation();
    accept(input.value);
  };
  byId("set-class").onclick = () => accept(input.value);
  dialog.showModal();
  input.select();
}
