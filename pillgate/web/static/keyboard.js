// A keyboard on the screen. It opens when a field is touched, and closes when a real key is pressed.
const LAYOUTS = {
  small: ["1234567890", "qwertyuiop", "asdfghjkl-", "zxcvbnm,./"],
  capital: ["1234567890", "QWERTYUIOP", "ASDFGHJKL_", "ZXCVBNM;:?"],
  signs: ["1234567890", "!@#$%^&*()", "+=[]{}<>\\|", "'\"`~€£°µ§?"],
  number: ["1234567890.-"],
};
const FIELDS = "input[type=text], input[type=password]";
const keyboard = document.getElementById("keyboard");
let field = null;

function key(label, press, kind = "") {
  const button = Object.assign(document.createElement("button"), { type: "button", className: kind, tabIndex: -1 });
  button.textContent = label;
  button.addEventListener("click", press);
  return button;
}

function type(text) {
  const length = field.value.length - (field.selectionEnd - field.selectionStart) + text.length;
  if (field.maxLength >= 0 && length > field.maxLength) return;
  field.setRangeText(text, field.selectionStart, field.selectionEnd, "end");
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

function erase() {
  if (field.selectionStart === field.selectionEnd) field.selectionStart = Math.max(0, field.selectionEnd - 1);
  type("");
}

function next() {
  const fields = [...field.form.querySelectorAll(FIELDS)].filter((one) => one.checkVisibility());
  const following = fields[fields.indexOf(field) + 1];
  if (following) following.focus();
  else close();
}

function close() {
  keyboard.hidden = true;
  field?.blur();
}

function draw(layout) {
  const rows = LAYOUTS[layout].map((signs) => [...signs].map((sign) => key(sign, () => type(sign))));
  const toggle = (other) => () => draw(layout === other ? "small" : other);
  if (layout === "number") {
    rows.push([key("Delete", erase, "wide"), key("Next", next, "wide"), key("Close", close, "wide")]);
  } else {
    rows[0].push(key("Delete", erase, "wide"));
    rows[1].push(key("Next", next, "wide"));
    rows[2].unshift(key("Shift", toggle("capital"), layout === "capital" ? "wide on" : "wide"));
    rows[2].push(key("Close", close, "wide"));
    rows[3].unshift(key("#+=", toggle("signs"), layout === "signs" ? "wide on" : "wide"));
    rows[3].push(key("Space", () => type(" "), "wide"));
  }
  keyboard.replaceChildren(
    ...rows.map((keys) => {
      const row = document.createElement("div");
      row.append(...keys);
      return row;
    }),
  );
}

function open(target) {
  field = target;
  field.dataset.takes ??= field.inputMode;
  field.inputMode = "none"; // a tablet's own keyboard would cover this one
  draw(field.dataset.takes ? "number" : "small");
  keyboard.hidden = false;
  field.scrollIntoView({ block: "nearest" });
}

// The field keeps the focus while a key is touched.
keyboard.addEventListener("mousedown", (event) => event.preventDefault());

// It opens and closes only on a finished touch, as the screen would otherwise move under the finger.
document.addEventListener("click", (event) => {
  if (event.composedPath().includes(keyboard)) return;
  if (event.target.matches(FIELDS)) open(event.target);
  else if (!event.target.closest("label")?.control?.matches(FIELDS)) keyboard.hidden = true;
});
document.addEventListener("focusin", (event) => {
  if (!keyboard.hidden && event.target.matches(FIELDS)) open(event.target);
});
document.addEventListener("keydown", () => {
  keyboard.hidden = true;
});
