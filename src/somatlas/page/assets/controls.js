// What the editing controls of all pages share: menus that act only on a choice, renaming, and keeping the focus.

/** Call `onPick(value)` when an option is chosen. Keys that step through a closed menu choose nothing until Enter. */
function offerChoice(menu, onPick) {
  let isStepping = false;
  const pick = () => {
    const { value } = menu;
    menu.selectedIndex = 0;
    if (value) onPick(value);
  };
  const noteKey = (event) => {
    if (event.key === "Escape") menu.selectedIndex = 0;
    if (event.key === "Enter" && menu.selectedIndex > 0) {
      event.preventDefault();
      pick();
    }
    isStepping = !["Enter", "Tab"].includes(event.key);
    setTimeout(() => (isStepping = false));
  };
  for (const type of ["keydown", "keypress"]) menu.addEventListener(type, noteKey);
  for (const type of ["keyup", "pointerdown"]) menu.addEventListener(type, () => (isStepping = false));
  for (const type of ["blur", "pointerdown"]) menu.addEventListener(type, () => (menu.selectedIndex = 0));
  menu.addEventListener("change", () => isStepping || pick());
  return menu;
}

/**
 * Put a field for a name in the place of `title`. `onName` gets a changed name, and `homeId` the focus after a key.
 *
 * A new name redraws the page. If a press ends the renaming, that waits for the click, which would otherwise land on an
 * element that is gone or has moved.
 */
function editName(title, { name, label, homeId, onName }) {
  const input = element("input", { id: "name", value: name, maxLength: 200, placeholder: "A name", ariaLabel: label });
  const listening = new AbortController();
  const listen = (type, handle) => addEventListener(type, handle, { capture: true, signal: listening.signal });
  let pressed = null;
  const finish = () => {
    listening.abort();
    input.onblur = null;
    input.replaceWith(title);
    if (input.value.trim() !== name) onName(input.value.trim());
  };
  const isElsewhere = ({ target }) => target !== input;
  listen("mousedown", ({ target }) => (pressed = target.closest?.("input") ? null : target));
  listen("click", (event) => isElsewhere(event) && !event.target.closest("select") && finish());
  for (const type of ["change", "contextmenu", "pointercancel", "pagehide", "beforeunload"])
    listen(type, (event) => isElsewhere(event) && finish());
  // After Tab, the next control must have the focus before it is redrawn.
  input.onblur = ({ relatedTarget }) => {
    if (pressed) return;
    finish();
    if (relatedTarget?.id) byId(relatedTarget.id)?.focus();
  };
  input.onkeydown = (event) => {
    event.stopPropagation();
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape") input.value = name;
    finish();
    byId(homeId)?.focus();
  };
  title.replaceWith(input);
  input.focus();
  input.select();
}

/** When the control that has the focus is removed, hidden or disabled, pass the focus to the nearest that is left. */
function keepFocus() {
  const isUsable = (node) => node?.isConnected && !node.disabled && node.getClientRects().length > 0;
  let trail = []; // the last focused element and its ancestors
  addEventListener("focusin", (event) => (trail = event.composedPath().filter((node) => node instanceof Element)));
  addEventListener("pointerdown", () => (trail = []), true);
  new MutationObserver(() => {
    const [last, ...ancestors] = trail;
    const isLost = document.activeElement === document.body || document.activeElement === last;
    if (!last || !isLost || isUsable(last)) return;
    const findControl = (node) => [...node.querySelectorAll("button, select, [tabindex='0']")].find(isUsable);
    const heir = [byId(last.id || "none")].find(isUsable) ?? findControl(ancestors.find(
      (node) => node.isConnected && findControl(node)) ?? document.body);
    heir?.focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "disabled"] });
}

/** Wire the buttons Undo and Redo, and their keys. A text field keeps its own. */
function offerUndo(undo, redo) {
  byId("undo").onclick = undo;
  byId("redo").onclick = redo;
  addEventListener("keydown", (event) => {
    const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    if (!["z", "y"].includes(key) || event.target.matches("input:not([type=range])")) return;
    event.preventDefault();
    (key === "y" || event.shiftKey ? redo : undo)();
  });
}

/** The browser's copy of a page's edits, which outlasts a reload. Where it has none, closing the page asks first. */
class EditStorage {
  /** `identity` is a text that tells this page's clusters from all others. `onOtherTab` gets that tab's edits. */
  constructor(identity, hasUnsavedWork, onOtherTab) {
    let hash = 0n;
    for (const letter of identity) hash = BigInt.asUintN(64, (hash ^ BigInt(letter.codePointAt(0))) * 0x100000001b3n);
    this.key = `somatlas edits ${hash.toString(16)}`;
    this.works = true;
    addEventListener("beforeunload", (event) => !this.works && hasUnsavedWork() && event.preventDefault());
    addEventListener("storage", ({ key, newValue }) => key === this.key && newValue && onOtherTab(JSON.parse(newValue)));
  }

  /** A notebook's frame, a private window or a full store may refuse. */
  attempt(action) {
    try {
      this.works = true;
      return action(localStorage);
    } catch {
      this.works = false;
      return null;
    } finally {
      byId("edits-kept").textContent = this.works ? "This browser keeps your edits." : "Edits last while this is open.";
    }
  }

  read() {
    return this.attempt((storage) => JSON.parse(storage.getItem(this.key)));
  }

  write(edits) {
    this.attempt((storage) => storage.setItem(this.key, JSON.stringify(edits)));
  }
}
